"""The export form, checked against the downloaded files."""

import json

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from primacut_core.schemas.formats import FORMATS
from tests.support.web import get_button, open_job, sign_in, wait_in_page

CLIP_BACKGROUND = (150, 175, 195)


@pytest.fixture
def page(page, shared_owner, disc_job):
    sign_in(page, shared_owner)
    open_job(page, disc_job)
    return page


def download_file(page):
    with page.expect_download() as download:
        get_button(page, "Download").click()
    return download.value.path()


def assert_corner_color(video_path, expected_color):
    with av.open(video_path) as container:
        corner = next(container.decode(video=0)).to_ndarray(format="rgb24")[4, 4]
    np.testing.assert_allclose(corner, expected_color, atol=12)


def test_every_format_is_offered_with_a_title(page):
    options = page.locator("[name=format] optgroup option")
    values = options.evaluate_all("options => options.map(option => option.value)")
    assert sorted(values) == sorted(FORMATS.keys() - {"preview"})


def test_each_background_replaces_the_previous_one(page, tmp_path):
    Image.new("RGB", (32, 32), (250, 0, 250)).save(tmp_path / "magenta.png")
    expect(page.get_by_label("Color", exact=True)).to_be_hidden()
    page.get_by_label("Format").select_option("composite")
    background_type = page.locator("[name=background_type]")

    background_type.select_option("file")
    page.get_by_label("Background file").set_input_files(tmp_path / "magenta.png")
    assert_corner_color(download_file(page), (250, 0, 250))
    background_type.select_option("blur")
    assert_corner_color(download_file(page), CLIP_BACKGROUND)
    background_type.select_option("color")
    assert_corner_color(download_file(page), (0, 255, 0))


def test_class_name_reaches_annotations_and_blank_resets_it(page):
    expect(page.get_by_label("Class name")).to_be_hidden()
    page.get_by_label("Format").select_option("coco")
    for typed_name, expected_name in ((" beach ball ", "beach ball"), ("", "object")):
        page.get_by_label("Class name").fill(typed_name)
        categories = json.loads(download_file(page).read_text())["categories"]
        assert [category["name"] for category in categories] == [expected_name]


def test_double_click_downloads_once(page):
    downloads = []
    page.on("download", lambda download: downloads.append(download.suggested_filename))
    get_button(page, "Download").dblclick(delay=150)
    wait_in_page(page, lambda: downloads)
    # A later download bounds the wait for a duplicate.
    page.get_by_label("Format").select_option("rgba")
    download_file(page)
    assert downloads == ["horse-masks.zip", "horse-rgba.zip"]


def test_second_color_is_downloaded_after_first_is_cancelled(page):
    held_polls = []
    page.route("**/jobs/*?wait=*", lambda route: held_polls.append(route), times=1)
    page.get_by_label("Format").select_option("composite")
    color = page.get_by_label("Color", exact=True)
    color.fill("#ff0000")
    get_button(page, "Download").click()
    wait_in_page(page, lambda: held_polls)
    expect(color).to_be_disabled()
    expect(get_button(page, "Download")).to_be_disabled()

    # The first POST is refused as if the red export were still running.
    problem = {"code": "not_ready", "detail": "another composite is still being made"}
    page.route("**/composite", lambda route: route.fulfill(status=409, json=problem), times=1)
    get_button(page, "Cancel the download").click()
    expect(get_button(page, "Download")).to_be_focused()
    color.fill("#0000ff")
    assert_corner_color(download_file(page), (0, 0, 255))


def test_download_survives_failed_poll_and_api_restart(page, server):
    def restart_api(route):
        server.api.kill()
        route.abort()

    page.route("**/jobs/*?wait=*", restart_api, times=1)
    page.get_by_label("Format").select_option("matte")
    with page.expect_download() as download:
        try:
            get_button(page, "Download").click()
            expect(page.locator("#export-status")).to_contain_text("(HTTP 502). Trying again")
        finally:
            server.api.kill()
            server.api.start()
    assert_corner_color(download.value.path(), (0, 0, 0))
    expect(page.locator("#jobs-error")).to_be_empty()
