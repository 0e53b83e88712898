"""Prompts, child jobs and prompt previews, through HTTP and `Client`."""

import httpx
import numpy as np
import pytest

from primacut import Client, ServerError
from tests.support.api import encode_png, get_problem
from tests.support.clips import render_disc_frame

DISC_MASK = render_disc_frame(0)[1]
CORNER_MASK = np.zeros_like(DISC_MASK)
CORNER_MASK[10:60, 10:60] = True


@pytest.fixture(scope="module")
def parent(service, clip, tmp_path_factory):
    mask_path = tmp_path_factory.mktemp("prompts") / "disc.png"
    mask_path.write_bytes(encode_png(DISC_MASK))
    with Client(service.url) as client:
        job = client.submit(
            clip,
            method="sam2",
            quality="fast",
            end=0.05,
            class_name="disc",
            prompts=[{"mask": mask_path}],
            metadata={"row": 7},
        )
        return client.wait(job)


def get_first_labels(client, job):
    return next(client.masks(job)).labels


def test_supplied_mask_is_returned_exactly(client, parent):
    assert np.array_equal(get_first_labels(client, parent), DISC_MASK)
    assert parent.metadata == {"row": 7}
    assert (parent.summary.frame_count, parent.summary.object_count) == (2, 1)


def test_child_inherits_options_and_adds_prompts(client, parent):
    prompts = [{"label": 2, "mask": CORNER_MASK}]
    child = client.submit(parent_job_id=parent, prompts=prompts, class_name=None)
    assert (child.parent_job_id, child.metadata, child.video) == (parent.id, None, parent.video)
    options = child.options
    assert (options.quality, options.end, options.class_name) == ("fast", 0.05, "object")
    assert np.array_equal(get_first_labels(client, child), DISC_MASK + 2 * CORNER_MASK)

    grandchild = client.submit(parent_job_id=child.id, keep_labels=[2], idempotency_key=child.id)
    client.delete(child)
    assert np.array_equal(get_first_labels(client, grandchild), 2 * CORNER_MASK)
    repeated = client.submit(parent_job_id=child.id, keep_labels=[2], idempotency_key=child.id)
    assert repeated.id == grandchild.id


def test_child_prompt_replaces_same_frame_and_label(client, parent):
    child = client.submit(parent_job_id=parent, prompts=[{"frame_index": 0, "mask": CORNER_MASK}])
    assert np.array_equal(get_first_labels(client, child), CORNER_MASK)


@pytest.mark.parametrize(
    ("options", "detail"),
    [
        ({"method": "aco"}, "method aco takes none"),
        ({"prompts": [{"frame_index": 2, "points": [[1, 1]]}]}, "frames 0 to 1"),
        ({"prompts": [{"box": [400, 0, 50, 50]}]}, "426x240"),
        ({"end": None, "start": 9}, "start (9 s)"),
    ],
)
def test_invalid_child_is_refused_at_once(client, parent, options, detail):
    with pytest.raises(ServerError) as raised:
        client.submit(parent_job_id=parent, **options)
    assert raised.value.status == 422
    assert detail in raised.value.detail


def test_preview_returns_clicked_object_and_creates_no_job(client, parent):
    job_ids = [job.id for job in client.jobs()]
    labels = client.preview_prompts(parent, 0, [{"label": 3, "box": [100, 50, 142, 140]}])
    assert set(np.unique(labels)) == {0, 3}
    assert ((labels > 0) & DISC_MASK).sum() / ((labels > 0) | DISC_MASK).sum() > 0.9
    assert np.array_equal(client.preview_prompts(parent, 0, [], prompt_mode="correct"), DISC_MASK)
    assert [job.id for job in client.jobs()] == job_ids


@pytest.mark.parametrize(
    "body",
    [
        {"prompts": [{"points": [[1, 1]]}]},
        {"frame_index": -1, "prompts": [{"points": [[1, 1]]}]},
        {"frame_index": 999, "prompts": [{"points": [[1, 1]]}]},
        {"frame_index": 0, "prompts": [{"negative_points": [[1, 1]]}]},
        {"frame_index": 0, "prompts": [], "prompt_mode": "edit"},
        {"frame_index": 0, "prompts": [{"points": [[999, 1]]}]},
        {"frame_index": 0, "prompts": [{"frame_index": 1, "points": [[1, 1]]}]},
    ],
)
def test_invalid_preview_is_refused(service, parent, body):
    response = httpx.post(f"{service.url}/jobs/{parent.id}/prompt-preview", json=body, timeout=60)
    assert get_problem(response) == (422, "invalid_option")
