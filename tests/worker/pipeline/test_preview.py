"""Prompt previews, with the real SAM 2.1."""

import cv2
import numpy as np
import pytest

from primacut_core.errors import PrimacutError
from primacut_core.schemas.manifest import decode_mask
from primacut_core.schemas.prompts import parse_prompts
from primacut_core.settings import Settings
from primacut_models.methods.sam2.prompt_segmenter import MaskPrediction, PromptSegmenter
from primacut_worker.pipeline.loader import MethodLoader
from primacut_worker.pipeline.preview import PromptPreviewer
from tests.support.pipelines import GREEN_BOX, HEIGHT, WIDTH, run_job

GREEN_CENTER = [92, 36]


@pytest.fixture(scope="module")
def previewer():
    return PromptPreviewer(MethodLoader(Settings(device="cpu")))


@pytest.fixture(scope="module")
def job(video, tmp_path_factory):
    return run_job(tmp_path_factory.mktemp("preview"), video, objects=2, start=0.5)


def render_labels(previewer, job, frame_index, prompts, prompt_mode="select"):
    png = previewer.render_mask(
        job.pipeline, "job", frame_index, parse_prompts(prompts), prompt_mode
    )
    return decode_mask(png)


def test_click_gives_the_objects_mask_and_later_calls_use_the_cache(previewer, job, monkeypatch):
    labels = render_labels(previewer, job, 20, [{"label": 4, "points": [GREEN_CENTER]}])
    assert labels.max() == 4
    assert cv2.boundingRect(labels) == pytest.approx(GREEN_BOX, abs=2)
    monkeypatch.setattr(job, "pipeline", None)
    assert not render_labels(previewer, job, 20, []).any()


def test_correct_mode_edits_the_jobs_mask(previewer, job):
    prompts = [{"label": 2, "negative_points": [GREEN_CENTER]}]
    labels, original = render_labels(previewer, job, 20, prompts, "correct"), job.read_labels(20)
    assert ((labels == 1) == (original == 1)).all()
    assert (original[36, 92], labels[36, 92]) == (2, 0)


@pytest.mark.parametrize(
    ("frame_index", "label", "expected_backdrop"),
    [(15, 1, False), (15, 3, True), (35, 2, True)],
    ids=["lost", "new", "in another shot"],
)
def test_only_a_new_object_can_be_the_backdrop(
    previewer, job, monkeypatch, frame_index, label, expected_backdrop
):
    backdrop = MaskPrediction(np.ones((HEIGHT, WIDTH), bool), 1.0)
    monkeypatch.setattr(PromptSegmenter, "_segment_point", lambda *_: backdrop)
    prompts = [{"label": label, "points": [[50, 60]]}]
    labels = render_labels(previewer, job, frame_index, prompts, "correct")
    assert (labels == label).all() == expected_backdrop


def test_new_label_takes_pixels_that_another_prompted_label_only_inherits(previewer, job):
    prompts = [{"label": 2, "points": [GREEN_CENTER]}, {"label": 3, "box": GREEN_BOX}]
    assert render_labels(previewer, job, 20, prompts, "correct")[36, 92] == 3


@pytest.mark.parametrize(
    ("frame_index", "prompt", "message"),
    [
        (4, {"points": [[0, 0]]}, "frame_index: 4 is outside"),
        (40, {"points": [[0, 0]]}, "frame_index: 40 is outside"),
        (20, {"points": [[500, 0]]}, r"prompts\[0\].points"),
        (20, {"negative_points": [[0, 0]]}, "only negative_points"),
    ],
)
def test_invalid_preview_is_refused_by_name(previewer, job, frame_index, prompt, message):
    with pytest.raises(PrimacutError, match=message):
        render_labels(previewer, job, frame_index, [prompt])


def test_job_without_artifacts_can_be_previewed(previewer, run):
    pipeline = run(start=1).pipeline
    for path in pipeline.artifacts.directory.iterdir():
        path.unlink()
    png = previewer.render_mask(
        pipeline, "old job", 29, parse_prompts([{"points": [GREEN_CENTER]}])
    )
    assert cv2.boundingRect(decode_mask(png)) == pytest.approx(GREEN_BOX, abs=2)
