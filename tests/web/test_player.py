"""The player, checked against frame numbers in the canvas's pixels."""

import random

import pytest
from playwright.sync_api import expect

from tests.support.web import (
    READ_FRAME_NUMBERS,
    get_button,
    open_job,
    sign_in,
    wait_for_frame,
    wait_in_page,
)

FIRST_FRAME, LAST_FRAME = 6, 59
# Records, on every animation frame, each disagreement between the label and the pixels.
MONITOR_FRAMES = f"""() => {{
  window.mismatches = [];
  (function check() {{
    const numbers = ({READ_FRAME_NUMBERS})();
    if (numbers.label !== numbers.pixels) mismatches.push(numbers);
    requestAnimationFrame(check);
  }})();
}}"""
# Blocks the main thread for 45 ms of every 100, as a busy machine does.
BLOCK_MAIN_THREAD = """setInterval(() => {
  for (const end = performance.now() + 45; performance.now() < end; );
}, 100)"""


@pytest.fixture(scope="module")
def job(shared_owner, numbered_clip):
    return shared_owner.run_job(numbered_clip, start=0.25)


@pytest.fixture
def page(page, shared_owner, job):
    sign_in(page, shared_owner)
    page.evaluate("document.querySelector('[name=view_mode][value=original]').checked = true")
    return page


def seek_to_frame(page, frame_index):
    page.get_by_role("slider").fill(str(frame_index - FIRST_FRAME))


def test_label_matches_pixels_after_each_seek(page, job):
    open_job(page, job)
    wait_for_frame(page, FIRST_FRAME)
    page.evaluate(MONITOR_FRAMES)
    page.evaluate(BLOCK_MAIN_THREAD)
    rng = random.Random(0)
    for _ in range(25):
        # A seek is often superseded before it has presented its frame.
        for frame_index in rng.choices(range(FIRST_FRAME, LAST_FRAME + 1), k=rng.randint(1, 3)):
            seek_to_frame(page, frame_index)
        wait_for_frame(page, frame_index)
    assert page.evaluate("mismatches") == []


def test_label_matches_pixels_during_playback_and_after_pause(page, job):
    open_job(page, job)
    page.evaluate(MONITOR_FRAMES)
    page.evaluate(BLOCK_MAIN_THREAD)
    pause_after_frame = f"""async (frameIndex) => {{
      const button = document.querySelector("#play"), readNumbers = {READ_FRAME_NUMBERS};
      button.click();
      while (readNumbers().pixels <= frameIndex) await new Promise(requestAnimationFrame);
      if (button.textContent === "Pause") button.click();
      return readNumbers().pixels;
    }}"""
    for start_frame in (6, 10, 21, 32):
        seek_to_frame(page, start_frame)
        wait_for_frame(page, start_frame)
        paused_frame = page.evaluate(pause_after_frame, start_frame + 2)
        page.wait_for_timeout(200)
        assert page.evaluate(READ_FRAME_NUMBERS) == {"label": paused_frame, "pixels": paused_frame}
        # Changing the view redraws; it must not fetch a later frame from the video element.
        page.locator("#view-modes").dispatch_event("change")
        get_button(page, "Previous frame").click()
        wait_for_frame(page, paused_frame - 1)
    assert page.evaluate("mismatches") == []


def test_playback_ends_on_last_frame_and_restarts_from_first(page, job):
    open_job(page, job)
    seek_to_frame(page, LAST_FRAME - 5)
    get_button(page, "Play").click()
    wait_for_frame(page, LAST_FRAME)
    get_button(page, "Play").click()
    wait_in_page(page, lambda: page.evaluate(READ_FRAME_NUMBERS)["pixels"] < LAST_FRAME - 5)


@pytest.mark.parametrize(
    ("confidences", "expected_frames"),
    [({40: 0.93}, [40]), ({10: 0.7, 11: 0.6, 12: 0.75, 30: 0.2}, [30, 11, 30])],
)
def test_least_confident_button_visits_minima(page, job, confidences, expected_frames):
    def replace_confidences(route):
        manifest = route.fetch().json()
        for frame in manifest["frames"]:
            frame["confidence"] = confidences.get(frame["index"], 0.99)
        route.fulfill(json=manifest)

    page.route("**/manifest", replace_confidences)
    open_job(page, job)
    for frame_index in expected_frames:
        get_button(page, "Least confident frame").click()
        wait_for_frame(page, frame_index)


def test_network_failure_is_not_reported_as_missing_codec(page, job):
    page.route(
        "**/outputs/preview",
        lambda route: route.abort() if route.request.method == "GET" else route.fallback(),
    )
    page.locator(f'[data-job-id="{job["id"]}"] [data-action=view]').click()
    error = page.locator("#viewer-error")
    expect(error).to_have_text("The preview could not be loaded from the server.")
    get_button(page, "Close").click(trial=True)  # Fails if another element covers it.

    page.unroute("**/outputs/preview")
    get_button(page, "Try again").click()
    wait_for_frame(page, FIRST_FRAME)
    expect(error).to_be_empty()
