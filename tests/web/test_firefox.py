"""The main path in Firefox, whose video element reports frames differently from Chromium's."""

import json
from zipfile import ZipFile, is_zipfile

from tests.support.cluster import wait_until
from tests.support.firefox import open_firefox_tab
from tests.support.web import READ_FRAME_NUMBERS, READ_PIXEL, require_program

FRAME_NUMBERS = f"({READ_FRAME_NUMBERS})()"


def set_value(tab, selector, value):
    tab.evaluate(f"""(async (input) => {{
      input.value = {json.dumps(value)};
      input.dispatchEvent(new Event("input", {{ bubbles: true }}));
    }})(document.querySelector({json.dumps(selector)}))""")


def test_upload_seek_pause_download_and_prompt(service, owner, numbered_clip, clip, tmp_path):
    def assert_frame_is_presented(frame_index):
        tab.wait_until(f"{FRAME_NUMBERS}.label === {frame_index}")
        assert tab.evaluate(FRAME_NUMBERS)["pixels"] == frame_index

    with open_firefox_tab(service, require_program("firefox-esr", "firefox"), tmp_path) as tab:
        tab.goto(owner.url)
        tab.click("[name=key]")
        set_value(tab, "[name=key]", owner.key)
        tab.click("#sign-in button")
        tab.click("#upload summary")
        set_value(tab, "[name=quality]", "fast")
        tab.set_input_files("#files", numbered_clip)
        tab.click("#jobs [data-action=view]")
        tab.click("[name=view_mode][value=original]")
        for frame_index in (0, 59, 30, 31, 29, 3, 4):
            set_value(tab, "#frame-slider", frame_index)
            assert_frame_is_presented(frame_index)

        tab.click("#play")
        tab.wait_until(f"{FRAME_NUMBERS}.pixels > 8")
        tab.evaluate("(button => button.textContent === 'Pause' && button.click())(play)")
        paused_frame = tab.evaluate(FRAME_NUMBERS)["label"]
        # During playback Firefox cannot say which frame it drew, so a pause seeks to the label.
        tab.wait_until(f"{FRAME_NUMBERS}.pixels === {paused_frame}")
        assert_frame_is_presented(paused_frame)
        tab.click("#previous-frame")
        assert_frame_is_presented(paused_frame - 1)

        tab.click("#download")
        archive_path = tmp_path / "numbered-masks.zip"
        wait_until(lambda: is_zipfile(archive_path))
        assert "masks/000059.png" in ZipFile(archive_path).namelist()

        tab.click(f'[data-job-id="{owner.run_job(clip)["id"]}"] [data-action=view]')
        tab.click("#add-object")
        tab.click("#stage", x=-40)
        # The disc has almost no blue, and only label 2's tint adds this much.
        tab.wait_until(f"({READ_PIXEL})([0.4, 0.5])[2] > 110")
        assert tab.evaluate(f"({READ_PIXEL})([0.9, 0.1])")[2] < 205
