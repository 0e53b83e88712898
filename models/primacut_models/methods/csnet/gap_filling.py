"""Finds an automatic object in the sampled frames that have no whole detection of it."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from primacut_models.methods.csnet.shot_frames import (
    MemoryEntry,
    ObjectTrack,
    SamplePrediction,
    ShotFrames,
    TrackedMask,
)
from primacut_models.ops.boxes import Box
from primacut_models.ops.components import remove_specks
from primacut_models.tracking.sampling import list_runs

RECENT_ENTRY_COUNT = 2
# A detection with less than this much of the area of those around it is probably a part.
MIN_AREA_RATIO = 0.55


def fill_gaps(shot: ShotFrames, track: ObjectTrack) -> ObjectTrack:
    """Search the samples in which an automatic track has no detection, or only a partial one."""
    filled = dict(track)
    known = [index for index in sorted(track) if not _is_partial(track, index)]
    for start, indices in list_runs(known, len(shot.samples)):
        mask = track[start].mask
        entry = shot.predict_mask(shot.read_image(start), mask.box, [], mask).to_entry()
        filled |= _follow_object(shot, entry, mask.box, indices)
    return filled


def _follow_object(
    shot: ShotFrames, anchor: MemoryEntry, box: Box, indices: range
) -> Iterator[tuple[int, TrackedMask]]:
    """Yield the object's mask in consecutive samples, starting near `box`, until it is lost."""
    recent: deque[MemoryEntry] = deque(maxlen=RECENT_ENTRY_COUNT)
    velocity = np.zeros(2)
    for index in indices:
        shot.on_progress()
        moved = Box(*(box + np.tile(velocity, 2)).clip(0, 1).tolist())
        search_box = box.union(moved).scale(shot.config.search_box_scale)
        found = _search_object(shot, shot.read_image(index), search_box, [anchor, *recent])
        if found is None or (mask := found.to_mask()) is None:
            return
        recent.append(found.to_entry())
        velocity, box = np.subtract(mask.box.center, box.center), mask.box
        yield index, TrackedMask(mask, found.predicted_iou)


def _search_object(
    shot: ShotFrames, image: np.ndarray, box: Box, entries: list[MemoryEntry]
) -> SamplePrediction | None:
    """Locate the object in a wide ROI, and then segment it in a tight one."""
    rough = _drop_specks(shot.predict_mask(image, box, entries)).to_mask()
    if rough is None:
        return None
    found = _drop_specks(shot.predict_mask(image, rough.box, entries))
    # With the object gone, the network tends to take whatever else is salient.
    embedding = found.to_entry().pool_embedding()
    similarity = max(embedding @ entry.pool_embedding() for entry in entries)
    is_same_object = similarity >= shot.config.min_found_similarity
    return found if is_same_object and found.predicted_iou >= shot.config.min_found_iou else None


def _drop_specks(prediction: SamplePrediction) -> SamplePrediction:
    return prediction._replace(mask=remove_specks(prediction.mask))


def _is_partial(track: ObjectTrack, index: int) -> bool:
    areas = [track[index + step].mask.area for step in (-2, -1, 1, 2) if index + step in track]
    return len(areas) > 1 and bool(track[index].mask.area < MIN_AREA_RATIO * np.median(areas))
