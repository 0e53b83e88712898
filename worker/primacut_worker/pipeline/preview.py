"""Prompt previews: the mask that prompts give on one frame of a finished job."""

from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from statistics import median
from threading import Lock
from typing import NamedTuple

import numpy as np

from primacut_core.errors import PrimacutError
from primacut_core.schemas.manifest import decode_mask
from primacut_core.schemas.prompts import Prompt, resolve_prompts
from primacut_core.video.chunks import CHUNK_FRAME_COUNT
from primacut_core.video.source import Frame
from primacut_models.methods import base
from primacut_models.methods.sam2.mask_editing import select_larger_masks
from primacut_models.methods.sam2.prompt_segmenter import ImageEmbedding, PromptSegmenter
from primacut_worker.pipeline.artifacts import TIMELINE_KEY, get_frames_key, get_masks_key
from primacut_worker.pipeline.loader import MethodLoader, translate_setup_errors
from primacut_worker.pipeline.postprocessing import find_visible_pixels
from primacut_worker.pipeline.prompts import check_prompts, convert_prompts
from primacut_worker.pipeline.runner import Pipeline
from primacut_worker.png import encode_mask

# The cache holds at least one frame: about eight at 480p, six at 1080p and three at 4K.
CACHE_BYTES = 256 * 2**20
EMBEDDING_BYTES = 30 * 2**20
CACHE_BYTES_PER_PIXEL = 5


class CachedFrame(NamedTuple):
    embedding: ImageEmbedding
    labels: np.ndarray
    """The job's mask of this frame."""
    median_areas: dict[int, float]
    """By label, as fractions of the frame: the objects that the job has nearby in this shot."""
    is_visible: np.ndarray | None


class PromptPreviewer:
    """Thread-safe. It does not use the frame pool, so it runs concurrently with a job's step."""

    def __init__(self, loader: MethodLoader) -> None:
        self._loader = loader
        self._cache: OrderedDict[tuple[Hashable, int], CachedFrame] = OrderedDict()
        self._lock = Lock()

    def discard(self, cache_key: Hashable) -> None:
        """Drop the cached frames of one job."""
        with self._lock:
            for key in [key for key in self._cache if key[0] == cache_key]:
                del self._cache[key]

    def render_mask(
        self,
        pipeline: Pipeline,
        cache_key: Hashable,
        frame_index: int,
        prompts: Sequence[Prompt],
        prompt_mode: str = "select",
    ) -> bytes:
        """Return the frame's mask as a palette PNG at display size.

        Args:
            pipeline: The finished job. A cached frame reads neither its source nor its artifacts.
            cache_key: Identifies the job.
            frame_index: In the source. A prompt's own `frame_index` must be this one, or None.
            prompt_mode: With `correct`, the prompts edit the job's mask of the frame.
        """
        resolved = resolve_prompts(prompts, frame_index, frame_index)
        with self._lock:
            frame = self._get_frame(pipeline, cache_key, frame_index)
            height, width = frame.labels.shape
            check_prompts(prompts, width, height)
            if prompt_mode != "correct":
                frame = frame._replace(labels=np.zeros_like(frame.labels), median_areas={})
            labels = self._apply_prompts(frame, convert_prompts(resolved, lambda _: 0))
        is_visible = frame.is_visible
        return encode_mask(labels if is_visible is None else labels * is_visible, palette=True)

    def _apply_prompts(self, frame: CachedFrame, prompts: Sequence[base.Prompt]) -> np.ndarray:
        """Where objects overlap, a supplied mask wins, then a new region, then the lower label."""
        embedding, existing, median_areas, _ = frame
        masks = {}
        for prompt in prompts:
            existing_mask = existing == prompt.label
            if not (prompt.box or prompt.points or prompt.mask is not None or existing_mask.any()):
                raise PrimacutError(
                    "invalid_option",
                    f"prompts: label {prompt.label} has only negative_points, and no mask on "
                    f"frame {prompt.frame_index} to remove them from; add a point or a box",
                )
            area = median_areas.get(prompt.label)
            if area is None or prompt.box:
                prediction = self._segmenter.predict_mask(embedding, [prompt])
            else:
                # Only a positive point can take another object's pixels.
                other_labels = median_areas.keys() - {prompt.label} if prompt.points else ()
                others = (existing == each for each in other_labels)
                reserved = select_larger_masks(others, area * existing.size)
                prediction = self._segmenter.predict_mask(
                    embedding, [prompt], existing_mask, reserved
                )
            masks[prompt.label] = prediction.mask
        labels = existing.copy()
        for label, mask in masks.items():
            labels[(existing == label) & ~mask] = 0
        for prompt in sorted(prompts, key=lambda prompt: (prompt.mask is not None, -prompt.label)):
            is_edit = prompt.mask is None and prompt.box is None
            is_inherited = (existing == prompt.label) & is_edit
            labels[masks[prompt.label] & ~is_inherited] = prompt.label
        return labels

    def _get_frame(self, pipeline: Pipeline, cache_key: Hashable, frame_index: int) -> CachedFrame:
        key = cache_key, frame_index
        if key not in self._cache:
            frame, labels, median_areas = _read_frame(pipeline, frame_index)
            embedding = self._segmenter.embed(frame.to_rgb())
            self._cache[key] = CachedFrame(
                embedding, labels, median_areas, find_visible_pixels(frame)
            )
        self._cache.move_to_end(key)
        while len(self._cache) > 1 and self._compute_cache_bytes() > CACHE_BYTES:
            self._cache.popitem(last=False)
        return self._cache[key]

    def _compute_cache_bytes(self) -> int:
        sizes = (frame.labels.size for frame in self._cache.values())
        return sum(EMBEDDING_BYTES + CACHE_BYTES_PER_PIXEL * size for size in sizes)

    @cached_property
    def _segmenter(self) -> PromptSegmenter:
        with translate_setup_errors():
            return PromptSegmenter(self._loader.context)


def _read_frame(pipeline: Pipeline, frame_index: int) -> tuple[Frame, np.ndarray, dict[int, float]]:
    """Return a frame of the job, with the `labels` and `median_areas` of `CachedFrame`."""
    try:
        timeline = TIMELINE_KEY.load(pipeline.artifacts)
    except FileNotFoundError:
        frame = _read_frame_sequentially(pipeline, frame_index)
        return frame, np.zeros(frame.shape, np.uint8), {}
    edges = timeline.chunk_edges
    if not edges[0] <= frame_index < edges[-1]:
        raise _build_range_error(frame_index)
    chunk_index = bisect_right(edges, frame_index) - 1
    position = frame_index - edges[chunk_index]
    pts = get_frames_key(chunk_index).load(pipeline.artifacts).frame_pts[position]
    (chunk_frame,) = pipeline.read_frames_at([pts])

    shot = next(each for each in timeline.shots if frame_index <= each.last_frame)
    areas: dict[int, list[float]] = defaultdict(list)
    for record in get_masks_key(chunk_index).load_all(pipeline.artifacts):
        if record.entry.index == frame_index:
            labels = decode_mask(record.png)
        if shot.first_frame <= record.entry.index <= shot.last_frame:
            for each in record.entry.objects or ():
                areas[each.label].append(each.area)
        if record.entry.index >= min(shot.last_frame, frame_index + CHUNK_FRAME_COUNT):
            break
    return chunk_frame.source_frame, labels, {label: median(each) for label, each in areas.items()}


def _read_frame_sequentially(pipeline: Pipeline, frame_index: int) -> Frame:
    """For a job of version 0.1, which has no artifacts."""
    layout = pipeline.layout
    for index, frame in enumerate(layout.read_all_frames(pipeline.source), layout.first_index):
        if index == frame_index:
            return frame
    raise _build_range_error(frame_index)


def _build_range_error(frame_index: int) -> PrimacutError:
    return PrimacutError("invalid_option", f"frame_index: {frame_index} is outside the job's range")
