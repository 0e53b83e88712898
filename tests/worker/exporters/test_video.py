"""The images, timestamps and metadata of video exports and PNG sequences."""

import shutil
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright

from primacut_core.schemas.formats import FORMATS
from primacut_worker.exporters import WRITERS, backgrounds
from primacut_worker.exporters.timing import offset_timecode
from tests.support.clips import render_disc_frame
from tests.support.exports import (
    build_context,
    decode_video,
    open_source,
    read_png_archive,
    run_export,
    write_source,
)

VIDEO_FORMATS = ["matte", "overlay", "composite", "prores", "webm", "preview"]
TIMES_MS = [0, 33, 67, 167, 187, 300]
HEIGHT, WIDTH = 119, 213
FRAMES = [render_disc_frame(4 * index, (HEIGHT, WIDTH)) for index in range(len(TIMES_MS))]
IMAGES = np.array([image for image, _ in FRAMES])
MASKS = np.array([mask for _, mask in FRAMES], np.uint8)
INSIDE, OUTSIDE = (
    np.array([cv2.erode(mask, np.ones((11, 11))) > 0 for mask in masks])
    for masks in (MASKS, 1 - MASKS)
)
LOSSLESS = {"codec": "png", "pixel_format": "rgb24"}


@pytest.fixture
def context(tmp_path):
    """Of a variable-rate video with odd dimensions."""
    source = write_source(tmp_path / "source.mov", IMAGES, times_ms=TIMES_MS, **LOSSLESS)
    return build_context(source, MASKS)


def export_images(context, format_name, **overrides):
    images = decode_video(run_export(context, format_name, **overrides))[1]
    return images[:, :HEIGHT, :WIDTH].astype(int)


def build_small_context(path, frame_count, **arguments):
    return build_context(
        write_source(path, np.zeros((frame_count, 16, 16, 3), np.uint8), **arguments)
    )


def test_every_format_has_a_writer():
    assert {"masks", *WRITERS} == FORMATS.keys()


@pytest.mark.parametrize("format_name", VIDEO_FORMATS)
def test_variable_rate_timestamps_and_color_tags(context, format_name):
    path = run_export(context, format_name)
    assert [time * 1000 for time in decode_video(path)[0]] == TIMES_MS
    with av.open(path) as container:
        frame = next(container.decode(video=0))
    assert {frame.colorspace, frame.color_primaries, frame.color_trc, frame.color_range} == {1}


@pytest.mark.parametrize("rate", [Fraction(24), Fraction(30_000, 1001), Fraction(60_000, 1001)])
@pytest.mark.parametrize("suffix", ["mkv", "flv", "ts"])
def test_constant_rate_rounded_by_container_stays_constant(tmp_path, rate, suffix):
    context = build_small_context(tmp_path / f"source.{suffix}", 70, rate=rate)
    for format_name in ("matte", "prores"):
        path = run_export(context, format_name)
        assert decode_video(path)[0] == [index / rate for index in range(70)]
        with av.open(path) as container:
            assert container.streams.video[0].average_rate == rate
    # WebM has millisecond timestamps, and states the rate separately.
    with av.open(run_export(context, "webm")) as container:
        assert float(container.streams.video[0].average_rate) == pytest.approx(rate, rel=1e-5)


@pytest.mark.parametrize(
    ("rate", "timecode", "first_index", "expected"),
    [
        (24, "10:00:00:00", 0, "10:00:00:00"),
        (25, "01:59:59:23", 3, "02:00:00:01"),
        (Fraction(30_000, 1001), "00:00:59;28", 3, "00:01:00;03"),
    ],
)
def test_timecode_is_that_of_first_exported_frame(tmp_path, rate, timecode, first_index, expected):
    source = write_source(
        tmp_path / "source.mov",
        np.zeros((6, 16, 16, 3), np.uint8),
        rate=rate,
        configure=lambda stream: stream.metadata.update(timecode=timecode),
    )
    context = build_context(source, first_index=first_index)
    for format_name in VIDEO_FORMATS:
        with av.open(run_export(context, format_name)) as container:
            tags = {key.lower(): text for key, text in container.streams.video[0].metadata.items()}
        assert tags["timecode"] == expected


@pytest.mark.parametrize(
    ("timecode", "frame_count", "rate", "expected"),
    [
        ("00:00:00;00", 107_892, Fraction(30_000, 1001), "01:00:00;00"),
        ("00:09:59;29", 1, Fraction(30_000, 1001), "00:10:00;00"),
        ("00:00:59;59", 1, Fraction(60_000, 1001), "00:01:00;04"),
        ("00:00:59:29", 1, Fraction(30_000, 1001), "00:01:00:00"),
        ("23:59:59:23", 1, Fraction(24_000, 1001), "00:00:00:00"),
        ("noon", 0, Fraction(25), None),
    ],
)
def test_offset_timecode(timecode, frame_count, rate, expected):
    assert offset_timecode(timecode, frame_count, rate) == expected


@given(st.integers(0, 500_000), st.integers(0, 500_000))
def test_drop_frame_offsets_add(first, second):
    rate = Fraction(30_000, 1001)
    intermediate = offset_timecode("00:00:00;00", first, rate)
    expected = offset_timecode("00:00:00;00", first + second, rate)
    assert offset_timecode(intermediate, second, rate) == expected


def test_matte(context):
    matte = export_images(context, "matte")[..., 1]
    assert np.mean((matte > 127) != MASKS) < 0.002
    assert matte[INSIDE].mean() > 252
    assert matte[OUTSIDE].mean() < 1


def test_overlay_tints_only_the_object(context):
    difference = np.abs(export_images(context, "overlay") - IMAGES).mean(axis=3)
    assert difference[OUTSIDE].mean() < 3
    assert difference[INSIDE].mean() > 20


def test_composite_over_color(context):
    images = export_images(context, "composite", background="#000080")
    assert np.abs(images[OUTSIDE] - (0, 0, 128)).mean() < 2.5
    assert np.abs(images - IMAGES)[INSIDE].mean() < 8


def test_composite_over_blur_has_no_halo(tmp_path):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    checkerboard = np.where((x // 2 + y // 2) % 2, 200, 40)[..., None]
    images = np.where(MASKS[..., None], IMAGES, checkerboard).astype(np.uint8)
    context = build_context(write_source(tmp_path / "source.mov", images, **LOSSLESS), MASKS)
    composite = export_images(context, "composite", background="blur")
    assert np.abs(composite[OUTSIDE] - 120).mean() < 4
    # The disc is red and yellow, so a halo would have more red than blue.
    near_disc = np.array([cv2.dilate(mask, np.ones((11, 11))) > 0 for mask in MASKS])
    near_disc &= np.array([cv2.dilate(mask, np.ones((5, 5))) == 0 for mask in MASKS])
    assert (composite[..., 0] - composite[..., 2])[near_disc].mean() < 4
    assert np.abs(composite - images)[INSIDE].mean() < 8


@pytest.mark.parametrize("scale", [1, 12])
def test_composite_over_image_covers_without_stretching(context, tmp_path, scale):
    """The background is square, so only its middle 56% of rows is visible."""
    background = np.full((50, 50, 3), (255, 0, 0), np.uint8)
    background[9:41] = (0, 0, 200)
    background[9:41, :5] = (255, 255, 255)
    (tmp_path / "background").mkdir()
    Image.fromarray(background.repeat(scale, 0).repeat(scale, 1)).save(
        tmp_path / "background/0.png"
    )
    images = export_images(
        context, "composite", background_source=open_source(tmp_path / "background")
    )
    assert np.abs(images[:, :, :15] - 255).mean() < 3
    assert np.abs(images[:, :, 170:] - (0, 0, 200)).mean() < 3


@pytest.mark.parametrize("max_cached_pixel_count", [0, 10**6])
def test_background_video_loops_at_its_own_rate(tmp_path, monkeypatch, max_cached_pixel_count):
    monkeypatch.setattr(backgrounds, "MAX_CACHED_PIXEL_COUNT", max_cached_pixel_count)
    gray_images = [np.full((32, 32, 3), 60 * index, np.uint8) for index in range(3)]
    background = write_source(tmp_path / "background.mkv", gray_images, rate=15)
    context = build_small_context(tmp_path / "source.mkv", 14, rate=30)
    images = export_images(context, "composite", background_source=open_source(background))
    assert [round(image.mean() / 60) for image in images] == [0, 0, 1, 1, 2, 2] * 2 + [0, 0]


@pytest.mark.parametrize("format_name", ["prores", "webm"])
def test_video_has_straight_alpha(context, format_name):
    images = decode_video(run_export(context, format_name), "rgba")[1].astype(int)
    assert images.shape == (6, HEIGHT, WIDTH, 4)
    assert np.mean((images[..., 3] > 127) != MASKS) < 0.002
    assert np.abs(images[..., :3] - IMAGES)[INSIDE].mean() < 8


def test_webm_alpha_in_chromium_after_seek(tmp_path):
    """The seek target follows the second keyframe. The object changes sides at frame 130."""
    masks = np.zeros((140, 32, 64), np.uint8)
    masks[:130, :, :32] = masks[130:, :, 32:] = 1
    source = write_source(tmp_path / "source.mp4", np.full((140, 32, 64, 3), 200, np.uint8))
    webm = run_export(build_context(source, masks), "webm").read_bytes()
    script = """async (bytes) => {
        const video = document.createElement("video"), alphas = [];
        const waitFor = (name) => new Promise((resolve, reject) => {
            video.addEventListener(name, resolve, {once: true});
            video.onerror = () => reject(video.error.message);
        });
        video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)]));
        await waitFor("loadeddata");
        for (const seconds of [5.4, 1]) {
            video.currentTime = seconds;
            await waitFor("seeked");
            const canvas = new OffscreenCanvas(64, 32).getContext("2d");
            canvas.drawImage(video, 0, 0);
            alphas.push([8, 56].map((x) => canvas.getImageData(x, 16, 1, 1).data[3]));
        }
        return [video.duration, alphas];
    }"""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        duration, alphas = browser.new_page().evaluate(script, list(webm))
    assert duration == pytest.approx(5.6)
    assert np.abs(np.array(alphas) - [[0, 255], [255, 0]]).max() < 3


def test_rgba_in_pillow(context):
    pngs = read_png_archive(run_export(context, "rgba"))
    assert list(pngs) == [f"{index:06d}.png" for index in range(6)]
    images = np.array(list(pngs.values()))
    assert np.array_equal(images[..., :3][INSIDE], IMAGES[INSIDE])
    assert np.mean((images[..., 3] > 127) != MASKS) < 0.002
    assert (images[..., 3][INSIDE].min(), images[..., 3][OUTSIDE].max()) == (255, 0)


def test_source_frames_are_upright_and_numbered_as_masks(tmp_path):
    source = write_source(
        tmp_path / "source.mov",
        IMAGES,
        configure=lambda stream: stream.set_display_rotation(90),
        **LOSSLESS,
    )
    pngs = read_png_archive(run_export(build_context(source, first_index=4), "source-frames"))
    assert list(pngs) == ["000004.png", "000005.png"]
    assert np.array_equal(list(pngs.values()), np.rot90(IMAGES[4:], axes=(1, 2)))


def test_frame_that_fails_to_decode_does_not_shift_later_masks(context):
    def read_frames():
        return (frame for index, frame in enumerate(context.read_frames()) if index != 2)

    pngs = read_png_archive(run_export(context, "source-frames", read_frames=read_frames))
    assert np.array_equal(list(pngs.values()), IMAGES[[0, 1, 1, 3, 4, 5]])


@pytest.mark.parametrize("shape", [(16, 16), (200, 7), (1, 1)])
def test_single_tiny_frame(tmp_path, shape):
    images = np.full((1, *shape, 3), (0, 200, 0), np.uint8)
    mask = np.ones(shape, np.uint8)
    mask[1::2] = 0
    context = build_context(write_source(tmp_path / "source.mov", images, **LOSSLESS), [mask])
    for format_name in VIDEO_FORMATS:
        assert len(decode_video(run_export(context, format_name, background="blur"))[0]) == 1


@pytest.mark.parametrize("format_name", WRITERS)
def test_on_frame_is_called_for_each_frame_and_can_cancel(context, format_name):
    calls = []
    run_export(context, format_name, on_frame=lambda: calls.append(None))
    assert len(calls) == len(MASKS)
    # The third call raises IndexError.
    with pytest.raises(IndexError):
        run_export(context, format_name, on_frame=[0, 0].pop)
