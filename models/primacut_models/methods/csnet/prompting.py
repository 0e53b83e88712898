"""Turns prompts into tracks. SAM 2.1 gives a prompt's mask, which is then followed."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby

import numpy as np

from primacut_models.methods.base import Prompt, PromptError, TrackRequest
from primacut_models.methods.csnet.correction import correct_track
from primacut_models.methods.csnet.memory import build_memory
from primacut_models.methods.csnet.propagation import propagate_masks
from primacut_models.methods.csnet.shot_frames import (
    ObjectTrack,
    ShotFrames,
    TrackedMask,
    build_seed,
)
from primacut_models.methods.sam2.mask_editing import select_larger_masks
from primacut_models.methods.sam2.prompt_segmenter import ImageEmbedding, PromptSegmenter
from primacut_models.ops.boxes import FULL_FRAME


def apply_prompts(
    shot: ShotFrames,
    automatic: dict[int, ObjectTrack],
    prompts: Sequence[Prompt],
    request: TrackRequest,
) -> dict[int, ObjectTrack]:
    """Return the shot's tracks by label: the `automatic` ones, corrected and added to.

    A box or a mask defines its object, as do the first points of a new label. Other points
    correct the mask that the object would otherwise have in their frame.
    """
    segmenter = PromptSegmenter(shot.context)
    indices = {sample.pts: index for index, sample in enumerate(shot.samples)}

    def read_prompted_frames(
        selected: Sequence[Prompt],
    ) -> Iterator[tuple[Prompt, int, Callable[[], ImageEmbedding]]]:
        frames = request.read_frames(sorted({prompt.pts for prompt in selected}))
        for frame, (pts, group) in zip(frames, groupby(selected, lambda p: p.pts), strict=True):
            embed = cache(partial(segmenter.embed, frame.to_rgb(frame.shape)))
            for prompt in group:
                shot.on_progress()
                yield prompt, indices[pts], embed

    defining, correcting = _classify_prompts(prompts, set(automatic))
    seeds: dict[int, ObjectTrack] = {prompt.label: {} for prompt in defining}
    empty_prompts = []
    for prompt, index, embed in read_prompted_frames(defining):
        mask = (
            segmenter.predict_mask(embed(), [prompt]).mask if prompt.mask is None else prompt.mask
        )
        if mask.any():
            seeds[prompt.label][index] = build_seed(mask)
        else:
            empty_prompts.append(prompt)
    defined_tracks = list((prompted := propagate_masks(shot, seeds, automatic)).values())
    tracks = {label: _subtract_tracks(each, defined_tracks) for label, each in automatic.items()}
    tracks |= prompted
    # A prompt whose mask is empty says that the object is not in its frame.
    for prompt in empty_prompts:
        tracks.get(prompt.label, {}).pop(indices[prompt.pts], None)
    for prompt, index, embed in read_prompted_frames(correcting):
        track = tracks.get(prompt.label, {})
        before = _render_mask(shot, track, index)
        others = (
            other[index].mask.render(FULL_FRAME, shot.frame_shape) > 0.5
            for label, other in tracks.items()
            if label != prompt.label and index in other
        )
        area = float(np.median([each.mask.area for each in track.values()] or [0]))
        reserved = select_larger_masks(others, area * before.size)
        after = segmenter.predict_mask(embed(), [prompt], before, reserved).mask
        tracks[prompt.label] = correct_track(shot, track, index, before, after)
    return tracks


def _classify_prompts(
    prompts: Sequence[Prompt], automatic_labels: set[int]
) -> tuple[list[Prompt], list[Prompt]]:
    """Return the prompts that define an object, and those that correct one."""
    defined = automatic_labels | {p.label for p in prompts if p.box or p.mask is not None}
    defining, correcting = [], []
    for prompt in prompts:
        is_first_click = bool(prompt.points) and prompt.label not in defined
        if prompt.box or prompt.mask is not None or is_first_click:
            defining.append(prompt)
            defined.add(prompt.label)
        else:
            correcting.append(prompt)
    for prompt in correcting:
        if prompt.label not in defined:
            raise PromptError(
                f"label {prompt.label} at frame_index {prompt.frame_index} has only "
                "negative_points, but its shot has no object with that label; add points or a box"
            )
    return defining, correcting


def _subtract_tracks(track: ObjectTrack, others: Sequence[ObjectTrack]) -> ObjectTrack:
    """Take from an automatic object whatever a prompt has given a label of its own."""
    remainder = dict(track)
    for index, tracked in track.items():
        masks = [other[index].mask for other in others if index in other]
        if masks := [mask for mask in masks if mask.box.intersection_area(tracked.mask.box)]:
            if mask := tracked.mask.subtract(masks):
                remainder[index] = TrackedMask(mask, tracked.score)
            else:
                del remainder[index]
    return remainder


def _render_mask(shot: ShotFrames, track: ObjectTrack, index: int) -> np.ndarray:
    """Return the mask that the segment stage would give this sample, as bool at display size."""
    empty = np.zeros(shot.frame_shape, bool)
    if index not in track:
        return empty
    time_seconds = shot.samples[index].time_seconds
    radius_seconds = shot.config.memory_seconds / 2
    nearby = [i for i in track if abs(shot.samples[i].time_seconds - time_seconds) < radius_seconds]
    entries = build_memory(shot, track, sorted(nearby))
    mask = shot.predict_mask(shot.read_image(index), track[index].mask.box, entries).to_mask()
    return empty if mask is None else mask.render(FULL_FRAME, shot.frame_shape) > 0.5
