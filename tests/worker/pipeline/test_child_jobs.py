"""A child job's archive equals a fresh job's, and it repeats only the work that changed."""

import base64
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from primacut_models.methods.csnet import track
from primacut_worker.pipeline.loader import MethodLoader
from tests.support.pipelines import HEIGHT, WIDTH

FIRST = {"frame_index": 2, "box": [50, 50, 10, 10]}
SECOND = {"frame_index": 25, "box": [40, 0, 10, 10], "label": 3}
MOVED = FIRST | {"box": [60, 50, 10, 10]}


def correct(*prompts):
    return {"prompts": list(prompts), "prompt_mode": "correct"}


@pytest.mark.parametrize(
    ("parent_options", "child_options", "analyzed_count", "segmented_count"),
    [
        pytest.param({}, {}, 0, 0, id="unchanged"),
        pytest.param({}, correct(FIRST), 0, 10, id="correction"),
        pytest.param(correct(FIRST), correct(FIRST, SECOND), 0, 20, id="added-prompt"),
        pytest.param(correct(FIRST, SECOND), correct(MOVED, SECOND), 0, 10, id="replaced-prompt"),
        pytest.param(correct(FIRST), {}, 0, 10, id="removed-prompt"),
        pytest.param({}, {"prompts": [FIRST]}, 0, 10, id="automatic-to-select"),
        pytest.param({"prompts": [FIRST]}, correct(FIRST), 0, 40, id="select-to-correct"),
        pytest.param({}, {"keep_labels": [2], "dilation_pixels": 2}, 0, 0, id="postprocessing"),
        pytest.param({}, {"keep_labels": [1]}, 0, 0, id="kept-label-is-lost"),
        pytest.param({"dilation_pixels": 2}, {"dilation_pixels": 2}, 0, 0, id="dilated-once"),
        pytest.param({"keep_labels": [1]}, {"keep_labels": [2]}, 0, 40, id="other-label"),
        pytest.param({}, {"quality": "fast"}, 40, 40, id="other-quality"),
        pytest.param({}, {"objects": 3}, 40, 40, id="other-object-count"),
        pytest.param({}, {"start": 1}, 30, 30, id="other-range"),
    ],
)
def test_child_equals_fresh_job(
    run, parent_options, child_options, analyzed_count, segmented_count
):
    child = run(parent=run(**parent_options), **child_options)
    assert child.members == run(**child_options).members
    counts = child.method.frame_counts
    assert (counts["analyze"], counts["segment"]) == (analyzed_count, segmented_count)


def test_grayscale_parent_masks_are_converted_for_a_palette_child(run):
    options = {"objects": 1, "prompts": [FIRST | {"frame_index": 35}]}
    parent = run(**options)
    options["prompts"].append(SECOND)
    child = run(parent=parent, **options)
    assert child.method.frame_counts["segment"] == 20
    assert child.members == run(**options).members


def test_method_tracks_only_the_prompts_of_changed_shots(run):
    (request,) = run(parent=run(**correct(FIRST)), **correct(FIRST, SECOND)).method.requests
    assert [prompt.frame_index for prompt in request.prompts] == [25]


def test_grandchild_reuses_the_child_after_the_parent_is_deleted(run):
    parent = run()
    child = run(parent=parent, **correct(FIRST))
    for path in parent.pipeline.artifacts.directory.iterdir():
        path.unlink()
    grandchild = run(parent=child, **correct(FIRST, SECOND))
    assert grandchild.method.frame_counts == {"segment": 20}
    assert grandchild.members == run(**correct(FIRST, SECOND)).members
    assert run(parent=parent).method.frame_counts == {"analyze": 40, "segment": 40}


def test_parent_with_another_model_hash_is_not_reused(run, monkeypatch):
    parent = run()
    monkeypatch.setattr(MethodLoader, "get_model_hash", lambda *_: "other")
    assert run(parent=parent).method.frame_counts == {"analyze": 40, "segment": 40}


def test_csnet_child_equals_fresh_job_and_tracks_only_the_changed_shot(run, monkeypatch):
    mask = cv2.rectangle(np.zeros((HEIGHT, WIDTH), np.uint8), FIRST["box"], 255, -1)
    encoded = base64.b64encode(cv2.imencode(".png", mask)[1]).decode()
    first, second = ({"frame_index": index, "label": 3, "mask": encoded} for index in (8, 12))
    options = {"use_real_method": True, "objects": 1, "quality": "fast", "start": 0.6, "end": 1.4}
    parent = run(**options, **correct(first))
    discover = Mock(wraps=track.discover_primary_object)
    monkeypatch.setattr(track, "discover_primary_object", discover)
    child = run(parent=parent, **options, **correct(first, second))
    assert (len(child.manifest.shots), discover.call_count) == (2, 1)
    assert np.array_equal(child.read_labels(12) == 3, mask > 0)
    assert child.members == run(**options, **correct(first, second)).members
