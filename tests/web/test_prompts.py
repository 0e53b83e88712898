"""The prompt editor, with real previews and real child jobs."""

import numpy as np
import pytest
from playwright.sync_api import expect

from primacut_core.schemas.manifest import decode_mask
from tests.support.clips import render_disc_frame, write_clip
from tests.support.web import READ_PIXEL, get_button, open_job, sign_in, wait_in_page

# Larger than the preview, so that display pixels differ from canvas and CSS pixels.
WIDTH, HEIGHT = 1000, 500
# Fractions of the frame.
LEFT_DISC, RIGHT_DISC, BACKGROUND = (0.2, 0.5), (0.7, 0.5), (0.47, 0.08)
RIGHT_DISC_CORNERS = (0.55, 0.2), (0.85, 0.8)
PINK, CYAN = (255, 40, 110), (0, 200, 255)
TOUCH_SCREEN = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def job(shared_owner, tmp_path_factory):
    """An automatic job on source frames 1 to 3, which have two discs."""
    images = [np.tile(render_disc_frame(index, (500, 500))[0], (1, 2, 1)) for index in range(4)]
    path = write_clip(tmp_path_factory.mktemp("discs") / "discs.mp4", images)
    return shared_owner.run_job(path, start=0.02)


@pytest.fixture
def page(page, shared_owner, job):
    sign_in(page, shared_owner)
    open_job(page, job)
    return page


def to_viewport_point(page, point):
    stage = page.locator("#stage")
    stage.scroll_into_view_if_needed()
    box = stage.bounding_box()
    return box["x"] + point[0] * box["width"], box["y"] + point[1] * box["height"]


def to_display_point(point):
    return pytest.approx([point[0] * WIDTH, point[1] * HEIGHT], abs=4)


def click_frame(page, point, *, shift=False):
    if shift:
        page.keyboard.down("Shift")
    page.mouse.click(*to_viewport_point(page, point))
    page.keyboard.up("Shift")


def wait_for_preview(page):
    expect(page.locator("#editor-status")).to_be_empty()
    assert page.locator("#editor-error").text_content() == ""


def read_tint(page, point):
    """The tint that the overlay adds to the original at `point`, or None."""
    page.get_by_label("Original").check()
    original = np.array(page.evaluate(READ_PIXEL, point)[:3])
    page.get_by_label("Overlay", exact=True).check()
    difference = page.evaluate(READ_PIXEL, point)[:3] - original
    if not difference.any():
        return None
    return min((PINK, CYAN), key=lambda tint: abs(original + difference / 0.45 - tint).sum())


def capture_child_request(page):
    """Press Run, refuse the request, and return its body."""
    problem = {"code": "invalid_option", "detail": "refused by the test"}
    page.route("**/jobs", lambda route: route.fulfill(status=422, json=problem), times=1)
    with page.expect_request("**/jobs") as request:
        get_button(page, "Run as a new job").click()
    expect(page.locator("#editor-error")).to_have_text("Refused by the test.")
    return request.value.post_data_json


def run_child_job(page, owner):
    """Press Run, wait until the viewer shows the child job, and return it."""
    with page.expect_response("**/jobs") as response:
        get_button(page, "Run as a new job").click()
    assert response.value.ok, response.value.text()
    error, heading = page.locator("#editor-error"), page.locator("#viewer-name:focus")
    wait_in_page(page, lambda: error.text_content() or heading.count(), 240)
    assert error.text_content() == ""
    expect(page.locator("#player")).to_be_visible()
    return owner.request("GET", f"jobs/{response.value.json()['id']}").json()


def read_labels(owner, job, frame_index, points):
    labels = decode_mask(owner.request("GET", f"jobs/{job['id']}/masks/{frame_index}.png").content)
    return [labels[int(y * HEIGHT), int(x * WIDTH)] for x, y in points]


def test_select_two_objects_with_preview_undo_and_run(page, shared_owner, job):
    job_count = len(shared_owner.list_jobs())
    expect(get_button(page, "Run as a new job")).to_be_disabled()
    get_button(page, "Next frame").click()
    expect(page.locator("#frame-label")).to_contain_text("frame 2")
    page.get_by_text("More options").click()
    page.get_by_label("Tracking method").select_option("sam2")
    expect(page.get_by_label("Only the marked objects")).to_be_checked()
    for point, shift in ((LEFT_DISC, False), (BACKGROUND, True)):
        click_frame(page, point, shift=shift)
    get_button(page, "Add object").click()

    def drag_box():
        page.mouse.move(*to_viewport_point(page, RIGHT_DISC_CORNERS[1]))
        page.mouse.down()
        page.mouse.move(*to_viewport_point(page, RIGHT_DISC_CORNERS[0]), steps=3)
        page.mouse.up()

    def read_tints():
        wait_for_preview(page)
        return [read_tint(page, point) for point in (LEFT_DISC, RIGHT_DISC, BACKGROUND)]

    drag_box()
    assert read_tints() == [PINK, CYAN, None]
    get_button(page, "Undo").click()
    assert read_tints() == [PINK, None, None]
    assert len(shared_owner.list_jobs()) == job_count

    drag_box()
    child_job = run_child_job(page, shared_owner)
    assert child_job["parent_job_id"] == job["id"]
    assert read_labels(shared_owner, child_job, 3, (LEFT_DISC, RIGHT_DISC, BACKGROUND)) == [1, 2, 0]
    expect(page.locator("#viewer-summary")).to_contain_text("selected with 2 prompts")
    expect(page.locator("#frame-label")).to_contain_text("frame 2")
    assert read_tints() == [PINK, CYAN, None]

    # On a later frame, a click adds to the tracked object, as it will in the job.
    get_button(page, "Next frame").click()
    expect(page.locator("#frame-label")).to_contain_text("frame 3")
    click_frame(page, RIGHT_DISC)
    assert read_tints() == [PINK, PINK, None]
    get_button(page, "Undo").click()
    get_button(page, "Previous frame").click()
    expect(page.locator("#frame-label")).to_contain_text("frame 2")

    # A child's prompt replaces its parent's, so a further click must repeat the earlier ones.
    click_frame(page, (0.25, 0.6))
    body = capture_child_request(page)
    assert (body["parent_job_id"], body["prompt_mode"]) == (child_job["id"], "select")
    assert body["prompts"] == [
        {
            "frame_index": 2,
            "label": 1,
            "points": [to_display_point(LEFT_DISC), to_display_point((0.25, 0.6))],
            "negative_points": [to_display_point(BACKGROUND)],
        }
    ]


@pytest.mark.parametrize("context_options", [TOUCH_SCREEN], ids=["touch"])
def test_correct_automatic_job_by_touch(page, shared_owner):
    page.touchscreen.tap(*to_viewport_point(page, LEFT_DISC))
    page.get_by_label("Exclude").tap()
    page.touchscreen.tap(*to_viewport_point(page, BACKGROUND))
    get_button(page, "Add object").tap()
    page.get_by_label("Box").tap()
    # A mostly vertical drag, which would scroll the page with any other tool.
    start, end = (to_viewport_point(page, corner) for corner in RIGHT_DISC_CORNERS)
    devtools = page.context.new_cdp_session(page)
    for event_type, points in (
        ("touchStart", [start]),
        ("touchMove", [(start[0], end[1])]),
        ("touchMove", [end]),
        ("touchEnd", []),
    ):
        touch_points = [{"x": x, "y": y} for x, y in points]
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    expect(page.locator("#markers rect")).to_have_count(1)
    wait_for_preview(page)
    assert [read_tint(page, point) for point in (LEFT_DISC, RIGHT_DISC)] == [PINK, CYAN]

    child_job = run_child_job(page, shared_owner)
    first, second = child_job["options"]["prompts"]
    assert child_job["options"]["prompt_mode"] == "correct"
    assert first["points"] == [to_display_point(LEFT_DISC)]
    assert first["negative_points"] == [to_display_point(BACKGROUND)]
    assert second["box"] == pytest.approx([550, 100, 300, 300], abs=6)
    assert read_labels(shared_owner, child_job, 3, (LEFT_DISC, RIGHT_DISC, BACKGROUND)) == [1, 2, 0]
    expect(page.locator("#viewer-summary")).to_contain_text("corrected with 2 prompts")


def test_keyboard_prompts_survive_failed_preview_and_refused_run(page):
    problem = {"code": "no_worker", "detail": "no worker is running"}
    page.route("**/prompt-preview", lambda route: route.fulfill(status=503, json=problem))
    stage = page.locator("#stage")
    with page.expect_request("**/prompt-preview") as prefetch:
        stage.focus()
    assert prefetch.value.post_data_json == {"frame_index": 1, "prompts": []}
    for key in ("Shift+ArrowLeft", "Enter", "ArrowUp", "Shift+Enter", "Enter", "Control+z"):
        stage.press(key)
    expect(page.locator("#editor-status")).to_have_text("No worker is running. Trying again…")
    page.get_by_label("Box").check()
    for key in ("Enter", "Shift+ArrowRight", "Shift+ArrowDown", "Enter"):
        stage.press(key)
    page.get_by_text("More options").click()
    page.get_by_label("Tracking method").select_option("sam2")

    body = capture_child_request(page)
    assert (body["method"], body["prompt_mode"]) == ("sam2", "select")
    assert body["prompts"] == [
        {
            "frame_index": 1,
            "label": 1,
            "points": [[400, 250]],
            "negative_points": [[400, 245]],
            "box": [400, 245, 101, 51],
        }
    ]
    page.once("dialog", lambda dialog: dialog.dismiss())
    get_button(page, "Close").click()
    assert capture_child_request(page) == body


def test_dilation_needs_no_prompt(page, shared_owner, job):
    page.get_by_text("More options").click()
    page.locator("#editor").get_by_label("Dilation").fill("20")
    child_job = run_child_job(page, shared_owner)
    parent_area, child_area = (
        shared_owner.request("GET", f"jobs/{each['id']}/manifest").json()["frames"][0]["area"]
        for each in (job, child_job)
    )
    assert child_area > 1.2 * parent_area
