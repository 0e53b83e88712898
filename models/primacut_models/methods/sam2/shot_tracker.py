"""The `track` stage for one shot: prompts to masks, and a sparse pass in each direction.

The forward pass gives each later span its first mask, and each corrective point the mask that it
corrects. It is skipped where neither is needed. The backward pass keeps all of its masks, since
`segment` reads frames only forward.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from primacut_models.methods.base import Prompt, PromptError, TrackRequest
from primacut_models.methods.sam2.artifacts import KnownMask, PromptMemory, encode_png
from primacut_models.methods.sam2.config import Sam2Config
from primacut_models.methods.sam2.network import Sam2Network
from primacut_models.methods.sam2.object_tracker import FrameEncoder, ObjectTracker
from primacut_models.methods.sam2.prompt_segmenter import ImageEmbedding, PromptSegmenter
from primacut_models.tracking.artifacts import ChunkAnalysis

# Frames decode only forward, so the backward pass holds this many at a time.
REVERSED_FRAME_COUNT = 8


class Span(NamedTuple):
    """The part of one shot that lies in one chunk."""

    chunk_index: int
    first_pts: int
    last_pts: int
    first_frame_index: int
    frame_count: int


class ShotTracker:
    def __init__(
        self,
        network: Sam2Network,
        segmenter: PromptSegmenter,
        config: Sam2Config,
        request: TrackRequest,
        analyses: Sequence[ChunkAnalysis],
        spans: Sequence[Span],
    ) -> None:
        self._network, self._segmenter, self._config = network, segmenter, config
        self._request, self._analyses, self._spans = request, analyses, spans
        prompts = [p for p in request.prompts if spans[0].first_pts <= p.pts <= spans[-1].last_pts]
        self._prompts: dict[tuple[int, int], list[Prompt]] = defaultdict(list)
        for prompt in prompts:
            self._prompts[prompt.pts, prompt.label].append(prompt)
        self._prompt_pts = {prompt.pts for prompt in prompts}
        self._start_pts = _find_start_pts(prompts)
        self._stop_pts = dict.fromkeys(self._start_pts, spans[-1].first_pts)
        for prompt in filter(_is_correction, prompts):
            self._stop_pts[prompt.label] = max(self._stop_pts[prompt.label], prompt.pts)
        self._trackers = {label: ObjectTracker(network, config) for label in self._start_pts}

    def get_prompt_memories(self) -> dict[int, list[PromptMemory]]:
        """Return them by label; they are complete once `track_objects` is exhausted."""
        return {label: tracker.prompt_memories for label, tracker in self._trackers.items()}

    def track_objects(self) -> Iterator[tuple[Span, KnownMask]]:
        if not self._trackers:
            return
        for span in self._spans:
            for frame, pts in self._read_samples(
                span, self._list_forward_labels, is_reversed=False
            ):
                for known in self._track_frame(frame, pts, self._list_forward_labels(pts)):
                    if known.origin != "tracked" or pts == span.first_pts:
                        yield span, known
        for tracker in self._trackers.values():
            if tracker.prompt_memories:
                tracker.restart(tracker.prompt_memories[0].box)
        for span in reversed(self._spans):
            for frame, pts in self._read_samples(
                span, self._list_backward_labels, is_reversed=True
            ):
                for known in self._track_frame(frame, pts, self._list_backward_labels(pts)):
                    yield span, known

    def _list_forward_labels(self, pts: int) -> list[int]:
        return [
            label
            for label, start_pts in self._start_pts.items()
            if start_pts <= pts and (pts <= self._stop_pts[label] or (pts, label) in self._prompts)
        ]

    def _list_backward_labels(self, pts: int) -> list[int]:
        return [label for label, start_pts in self._start_pts.items() if pts < start_pts]

    def _read_samples(
        self, span: Span, list_labels: Callable[[int], list[int]], *, is_reversed: bool
    ) -> Iterator[tuple[FrameEncoder, int]]:
        """Yield the sampled and prompted frames of `span` that have a label to track."""
        analysis = self._analyses[span.chunk_index]
        span_pts = [pts for pts in analysis.frame_pts if span.first_pts <= pts <= span.last_pts]
        sampled_pts = set(span_pts[:: self._config.sample_stride]) - set(analysis.uniform_pts)
        sampled_pts |= self._prompt_pts | {span.first_pts}
        indices = {
            pts: index
            for index, pts in enumerate(span_pts, span.first_frame_index)
            if pts in sampled_pts and list_labels(pts)
        }
        selected_pts = list(indices)
        block_size = REVERSED_FRAME_COUNT if is_reversed else span.frame_count
        for start in reversed(range(0, len(selected_pts), block_size)):
            block = selected_pts[start : start + block_size]
            images = ((f.pts, f.to_rgb(f.shape)) for f in self._request.read_frames(block))
            for pts, image in reversed(list(images)) if is_reversed else images:
                yield FrameEncoder(self._network, image, indices[pts], self._config.input_size), pts

    def _track_frame(self, frame: FrameEncoder, pts: int, labels: list[int]) -> Iterator[KnownMask]:
        @cache
        def get_embedding() -> ImageEmbedding:
            return self._segmenter.embed(frame.image)

        for label in labels:
            self._request.on_progress()
            tracker, prompts = self._trackers[label], self._prompts.get((pts, label))
            if not prompts:
                tracked = tracker.predict_mask(frame)
                yield KnownMask(pts, label, "tracked", encode_png(tracked.mask), tracked.confidence)
            elif masks := [prompt.mask for prompt in prompts if prompt.mask is not None]:
                mask = np.logical_or.reduce(masks)
                tracker.add_prompt(frame, mask)
                yield KnownMask(pts, label, "supplied", encode_png(mask), 1.0)
            else:
                is_correction = bool(tracker.prompt_memories) and all(map(_is_correction, prompts))
                existing_mask = tracker.predict_mask(frame).mask if is_correction else None
                mask, confidence = self._segmenter.predict_mask(
                    get_embedding(), prompts, existing_mask
                )
                tracker.add_prompt(frame, mask)
                yield KnownMask(pts, label, "prompted", encode_png(mask), confidence)


def _is_correction(prompt: Prompt) -> bool:
    """Whether the result depends on the mask tracked so far."""
    return prompt.box is None and prompt.mask is None


def _find_start_pts(prompts: Sequence[Prompt]) -> dict[int, int]:
    """Return, by label, the first frame on which a prompt identifies the object."""
    start_pts: dict[int, int] = {}
    for prompt in prompts:
        if prompt.mask.any() if prompt.mask is not None else prompt.box or prompt.points:
            start_pts.setdefault(prompt.label, prompt.pts)
    for prompt in prompts:
        if prompt.label not in start_pts and prompt.mask is None:
            raise PromptError(
                f"the prompt for label {prompt.label} on frame {prompt.frame_index} has only "
                "negative_points, and no prompt for that label in its shot has points, a box or a "
                "mask"
            )
    return dict(sorted(start_pts.items()))
