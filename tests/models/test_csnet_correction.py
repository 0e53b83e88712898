"""How far a corrective click reaches. Objects are columns, and SAM 2.1's tracker is replaced."""

from types import SimpleNamespace

import numpy as np
import pytest

from primacut_models.methods.csnet import correction
from primacut_models.methods.csnet.shot_frames import build_seed
from primacut_models.ops.boxes import FULL_FRAME

SHAPE = (64, 100)
BODY, PART, BOTH = range(10, 50), range(50, 70), range(10, 70)


def draw_columns(columns):
    mask = np.zeros(SHAPE, bool)
    mask[:, list(columns)] = True
    return mask


@pytest.fixture
def correct(monkeypatch):
    def correct_samples(samples, index, after, followed, prompt_index=None):
        """Return each sample's width in pixels, and the samples that the tracker visited."""
        visited = []

        def follow_region(_shot, _seeds, _start, indices):
            for each in indices:
                visited.append(each)
                yield each, build_seed(draw_columns(followed[each])) if followed[each] else None

        monkeypatch.setattr(correction, "follow_region", follow_region)
        track = {
            i: build_seed(draw_columns(columns))._replace(is_prompt=i == prompt_index)
            for i, columns in enumerate(samples)
            if columns
        }
        before, shot = draw_columns(samples[index]), SimpleNamespace(samples=samples)
        track = correction.correct_track(shot, track, index, before, draw_columns(after))
        widths = [
            int((track[i].mask.render(FULL_FRAME, SHAPE)[32] > 0.5).sum()) if i in track else 0
            for i in range(len(samples))
        ]
        return widths, sorted(visited)

    return correct_samples


def test_added_part_is_followed_until_the_track_has_it(correct):
    widths, visited = correct([BODY] * 3 + [BOTH] * 4, 1, BOTH, [PART] * 7)
    assert widths == pytest.approx([60] * 7, abs=1)
    assert visited == [0, 2, 3, 4]


def test_lost_object_is_followed_through_an_occlusion(correct):
    widths, _ = correct([BODY, (), (), (), (), ()], 1, BODY, [BODY, BODY, (), (), (), BODY])
    assert widths == pytest.approx([40, 40, 0, 0, 0, 40], abs=1)


def test_removed_part_stops_where_it_drifts_onto_the_object(correct):
    widths, _ = correct([BOTH] * 4, 0, BODY, [PART, PART, BOTH, PART])
    assert widths == pytest.approx([40, 40, 60, 60], abs=1)


def test_removal_is_undone_if_its_region_is_another_prompts_whole_object(correct):
    widths, _ = correct([BODY] * 4, 3, (), [BODY] * 4, prompt_index=0)
    assert widths == pytest.approx([40, 40, 40, 0], abs=1)


def test_added_part_leaves_another_prompt_as_it_is(correct):
    widths, visited = correct([BODY] * 4, 0, BOTH, [PART] * 4, prompt_index=2)
    assert widths == pytest.approx([60, 60, 40, 40], abs=1)
    assert visited == [1]


def test_correction_stops_at_another_prompt(correct):
    widths, _ = correct([BOTH] * 4, 0, BODY, [PART] * 4, prompt_index=2)
    assert widths == pytest.approx([40, 40, 60, 60], abs=1)
