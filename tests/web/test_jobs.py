"""Uploads, the job list, and the path from a file to a download."""

import re
from zipfile import ZipFile

import av
import pytest
from playwright.sync_api import expect

from tests.support.clips import render_disc_frame, write_clip
from tests.support.web import (
    PROXY_BODY_LIMIT_BYTES,
    READ_PIXEL,
    get_button,
    get_focus_description,
    open_job,
    sign_in,
    wait_for_frame,
    wait_in_page,
)

MARKUP_NAME = "<img src=x onerror=alert(1)> & 'é'.mov"
DISC_CENTER, CORNER = (0.4, 0.5), (0.02, 0.02)


@pytest.fixture
def page(page, owner):
    sign_in(page, owner)
    return page


def write_prores_frame(path):
    """Browsers cannot play ProRes, so the page must use the preview."""
    with av.open(path, "w") as output:
        stream = output.add_stream("prores_ks", rate=24)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = 240, 426, "yuv422p10le"
        output.mux(stream.encode(av.VideoFrame.from_ndarray(render_disc_frame(0)[0])))
        output.mux(stream.encode(None))
    return path


def test_upload_view_download_and_delete_by_keyboard(page, owner, tmp_path):
    dialog_types = []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    assert get_focus_description(page) == "files"
    summary = page.locator("#upload summary")
    summary.press("Enter")
    upload_form = page.locator("#upload")
    upload_form.get_by_label("Quality").select_option("fast")
    upload_form.get_by_label("End", exact=True).fill("2.5")
    upload_form.get_by_label("Dilation").fill("3")
    summary.press("Enter")
    expect(summary).to_have_text("Options fast quality · end 2.5 · dilation 3 px")
    page.set_input_files("#files", write_prores_frame(tmp_path / MARKUP_NAME))

    view_button = get_button(page, f"View {MARKUP_NAME}")
    view_button.press("Enter")
    expect(page.locator("#jobs .options")).to_have_text("fast quality · end 0:02.5 · dilation 3 px")
    expect(page.locator("#jobs .status")).to_contain_text("1 frame · 426")
    expect(page.get_by_role("heading", name=MARKUP_NAME)).to_be_focused()
    expect(page.locator("#player")).to_be_visible()
    page.get_by_label("Overlay", exact=True).press("ArrowRight")
    assert [page.evaluate(READ_PIXEL, point)[3] for point in (DISC_CENTER, CORNER)] == [255, 0]
    page.get_by_label("Cut-out", exact=True).press("ArrowLeft")
    assert page.evaluate(READ_PIXEL, CORNER)[3] == 255

    with page.expect_download() as download:
        get_button(page, "Download").press("Enter")
    assert "masks/000000.png" in ZipFile(download.value.path()).namelist()
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    get_button(page, "Close").press("Enter")
    expect(view_button).to_be_focused()
    get_button(page, f"Delete {MARKUP_NAME}").press("Enter")
    expect(page.get_by_text("None yet")).to_be_visible()
    assert get_focus_description(page) == "jobs-title"
    assert dialog_types == ["confirm"]
    assert owner.list_jobs() == []


def test_truncated_file_needs_option_and_shows_warning(page, numbered_clip, tmp_path):
    path = tmp_path / "truncated.mkv"
    with av.open(numbered_clip) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    page.locator("#upload summary").click()
    page.get_by_label("Quality").select_option("fast")
    page.set_input_files("#files", path)
    expect(page.locator("li.failed")).to_contain_text("allow_truncated")

    page.get_by_label("Allow truncated").check()
    page.set_input_files("#files", path)
    get_button(page, "View truncated.mkv").click()
    expect(page.locator("#jobs li").first).to_contain_text(re.compile(r"\d warning"))
    page.get_by_label("Original").check()
    warning = page.locator("#warnings li", has_text="truncated")
    expect(warning).to_have_count(1)
    frame_index = int(re.search(r"\d+", warning.get_by_role("button").inner_text())[0])
    assert frame_index > 0
    warning.get_by_role("button").click()
    wait_for_frame(page, frame_index)


def test_cancel_after_server_accepted_upload_leaves_no_job(page, owner, clip):
    # The server gets the whole request, but the page never gets the response.
    statuses = []

    def withhold_response(route):
        headers = {"Idempotency-Key": route.request.headers["idempotency-key"]}
        files = {"file": clip.read_bytes()}
        statuses.append(owner.request("POST", "jobs", files=files, headers=headers).status_code)

    page.route("**/jobs", withhold_response)
    page.set_input_files("#files", clip)
    wait_in_page(page, lambda: statuses)
    assert len(owner.list_jobs()) == 1
    page.locator("#uploads").get_by_role("button", name="Cancel").press("Enter")
    expect(page.locator("#uploads li")).to_have_count(0)
    assert owner.list_jobs() == []
    assert get_focus_description(page) == "jobs-title"


def test_cancelled_job_row_keeps_focus(page, long_clip):
    page.set_input_files("#files", long_clip)
    page.locator("#jobs").get_by_role("button", name="Cancel long.mp4").press("Enter")
    expect(page.locator("#jobs li")).to_contain_text("Cancelled")
    expect(page.locator("#jobs li")).to_be_focused()


def test_each_failed_upload_names_its_cause(page, tmp_path):
    (tmp_path / "notes.mp4").write_text("words " * 99)
    (tmp_path / "large.mp4").write_bytes(bytes(PROXY_BODY_LIMIT_BYTES + 1))
    (tmp_path / "footage").mkdir()
    paths = [str(tmp_path / name) for name in ("footage", "notes.mp4", "large.mp4")]
    devtools = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": paths, "dragOperationsMask": 1}
        event = {"type": event_type, "x": 300, "y": 130, "data": data}
        devtools.send("Input.dispatchDragEvent", event)
    expect(page.locator("#uploads li")).to_contain_text(
        ["This is a directory", "not a video", "size limit of a proxy"]
    )


def test_failed_upload_can_be_retried_unless_file_is_gone(page, owner, tmp_path):
    paths = [
        write_clip(tmp_path / name, [render_disc_frame(0)[0]]) for name in ("gone.mp4", "kept.mp4")
    ]
    page.route("**/jobs", lambda route: route.abort())
    page.set_input_files("#files", paths)
    expect(page.locator("#uploads li")).to_contain_text(["cannot be reached"] * 2)
    page.unroute("**/jobs")
    paths[0].unlink()
    for path in paths:
        get_button(page, f"Retry {path.name}").click()
    expect(page.locator("#uploads li .status")).to_have_count(1)
    expect(page.locator("#uploads li")).to_contain_text("cannot read this file")
    assert [job["video"]["name"] for job in owner.list_jobs()] == ["kept.mp4"]


def test_viewer_closes_when_job_is_deleted_elsewhere(page, owner, tmp_path):
    job = owner.run_job(write_prores_frame(tmp_path / "ball.mov"))
    page.reload()
    open_job(page, job)
    owner.request("DELETE", f"jobs/{job['id']}")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.get_by_text("ball.mov was deleted")).to_be_visible()
    assert get_focus_description(page) == "jobs-title"
