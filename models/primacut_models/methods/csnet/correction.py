"""Carries a corrective click through the shot.

A click is made on a bad frame, and mends one region of it. Tracking again from that frame would
spread its other errors, so only the region is followed, and only while the track disagrees.
"""

from collections.abc import Iterator

import numpy as np

from primacut_models.methods.csnet.propagation import follow_region
from primacut_models.methods.csnet.shot_frames import (
    ObjectTrack,
    ShotFrames,
    TrackedMask,
    build_seed,
)
from primacut_models.ops.box_masks import merge_masks

type Regions = Iterator[tuple[int, TrackedMask | None]]

# A region of which the track has more than this right needs no correction.
MIN_AGREEMENT = 0.8
MAX_AGREEING_SAMPLE_COUNT = 2
# A removed region that takes this much more of the object has drifted onto it.
MAX_REMOVED_FRACTION_GROWTH = 0.15
MIN_REGION_FRACTION = 0.02
# An added region that is this much of the corrected mask means that the object was lost.
MIN_LOST_FRACTION = 0.7
# A removed region that covers this much of another prompt's mask is the object itself.
MAX_PROMPT_COVERAGE = 0.7


def correct_track(
    shot: ShotFrames, track: ObjectTrack, index: int, before: np.ndarray, after: np.ndarray
) -> ObjectTrack:
    """Return `track` after its bool mask in the sample at `index` changed from `before`."""
    corrected = dict(track)
    min_pixel_count = MIN_REGION_FRACTION * np.count_nonzero(before | after)
    added, removed = after & ~before, before & ~after
    # Where the object was lost, the added region is the object, which its prompts show too.
    was_lost = added.sum() > MIN_LOST_FRACTION * after.sum()
    references = {i: each for i, each in track.items() if each.is_prompt and was_lost}
    for step in (1, -1):
        indices = _list_indices_to_prompt(shot, track, index, step)
        if removed.sum() > min_pixel_count:
            # The next prompt's frame shows whether the region is the object.
            stop = indices.stop + step * (indices.stop in track)
            seeds = {index: build_seed(removed)}
            regions = follow_region(shot, seeds, index, range(indices.start, stop, step))
            _remove_regions(corrected, regions, removed.sum() / before.sum())
        if added.sum() > min_pixel_count:
            seeds = references | {index: build_seed(added)}
            _add_regions(corrected, follow_region(shot, seeds, index, indices))
    corrected.pop(index, None)
    if after.any():
        corrected[index] = build_seed(after)
    return corrected


def _list_indices_to_prompt(shot: ShotFrames, track: ObjectTrack, start: int, step: int) -> range:
    """Return the indices between `start` and the next prompt's, or the end of the shot."""
    indices = range(start + step, len(shot.samples) if step > 0 else -1, step)
    stop = next((i for i in indices if i in track and track[i].is_prompt), indices.stop)
    return range(indices.start, stop, step)


def _add_regions(track: ObjectTrack, regions: Regions) -> None:
    agreeing_count = 0
    for index, region in regions:
        if (old := track.get(index)) is None:
            # The object may be hidden, and come back.
            track |= {index: region} if region else {}
            continue
        if region:
            track[index] = old._replace(mask=merge_masks([old.mask, region.mask]))
        is_agreed = not region or region.mask.compute_coverage(old.mask) > MIN_AGREEMENT
        agreeing_count = agreeing_count + 1 if is_agreed else 0
        if agreeing_count == MAX_AGREEING_SAMPLE_COUNT:
            return


def _remove_regions(track: ObjectTrack, regions: Regions, removed_fraction: float) -> None:
    agreeing_count = 0
    replaced: ObjectTrack = {}
    for index, region in regions:
        old = track.get(index)
        if old and old.is_prompt:
            # The user marked this region as the whole object, so following it was a mistake.
            if region and old.mask.compute_coverage(region.mask) > MAX_PROMPT_COVERAGE:
                track |= replaced
            return
        if not (old and region) or region.mask.compute_coverage(old.mask) < 1 - MIN_AGREEMENT:
            agreeing_count += 1
            if agreeing_count == MAX_AGREEING_SAMPLE_COUNT:
                return
            continue
        agreeing_count = 0
        if old.mask.compute_coverage(region.mask) > removed_fraction + MAX_REMOVED_FRACTION_GROWTH:
            return
        replaced[index] = old
        if remainder := old.mask.subtract([region.mask]):
            track[index] = old._replace(mask=remainder, is_rough=False)
        else:
            del track[index]
