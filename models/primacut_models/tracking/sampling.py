"""Selection of the frames that the analysis pass runs a network on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from primacut_models.ops.parallel import Window, slide_window
from primacut_models.tracking.shot_detection import ShotFrame


def sample_frames(
    frames: Iterable[ShotFrame], interval_seconds: float
) -> Iterator[Window[ShotFrame]]:
    """Yield a frame every `interval_seconds`, and each shot's first and last frame.

    Each comes with its neighbors in the shot, up to two frames away. No overlap frame is sampled.
    """
    for window in slide_window(frames, 2, key=lambda item: item.shot_index):
        # Intervals count from the video's start, so that chunk boundaries change no sample.
        frames_in_pair = window.current, *window.get_neighbors(-1)
        intervals = {item.frame.time_seconds // interval_seconds for item in frames_in_pair}
        is_shot_end = len(window.get_neighbors(-1, 1)) < 2
        if not window.current.frame.is_overlap and (len(intervals) > 1 or is_shot_end):
            yield window


def list_runs(known: Sequence[int], sample_count: int) -> Iterator[tuple[int, range]]:
    """Yield each known index with the indices, in either direction, that it is nearest to."""
    if not known:
        return
    middles = [(left + right) // 2 + 1 for left, right in pairwise(known)]
    for index, (start, stop) in zip(known, pairwise([0, *middles, sample_count]), strict=True):
        for indices in (range(index + 1, stop), range(index - 1, start - 1, -1)):
            if indices:
                yield index, indices
