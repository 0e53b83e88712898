"""Directories of images, still images and animated images."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from primacut_core.errors import VideoError
from tests.support.sources import open_source, read_by_chunks, read_frame_numbers
from tests.support.videos import render_numbered_frames

RAMP = np.linspace(0, 1, 64)[None].repeat(48, axis=0)


def read_images(path):
    return [frame.to_rgb() for frame in read_by_chunks(open_source(path))]


def save_numbered(directory, names):
    for name, image in zip(names, render_numbered_frames(len(names)), strict=True):
        Image.fromarray(image).save(directory / name)


def save_with_ffmpeg(path, codec, samples, pixel_format, stored_format=None):
    context = av.CodecContext.create(codec, "w")
    context.height, context.width = samples.shape[:2]
    context.pix_fmt = stored_format or pixel_format
    frame = av.VideoFrame.from_ndarray(samples, pixel_format)
    path.write_bytes(b"".join(map(bytes, [*context.encode(frame), *context.encode(None)])))
    return path


def test_images_are_in_natural_order_whatever_their_suffix(tmp_path):
    save_numbered(tmp_path, ["1.JPG", "2.png", "3.jfif", "10.tga", "11.avif", "100.bmp"])
    for name in ".DS_Store", "Thumbs.db", "._1.JPG", "notes.txt":
        (tmp_path / name).write_bytes(b"junk")
    source = open_source(tmp_path)
    assert read_frame_numbers(read_by_chunks(source)) == list(range(6))
    assert source.skipped_file_names == []


def test_skipped_files_that_may_be_images_are_named(tmp_path):
    save_numbered(tmp_path, ["1.png", "2.png"])
    (tmp_path / "2.png").rename(tmp_path / "2")
    (tmp_path / "3.HEIC").write_bytes(b"unsupported")
    (tmp_path / "4.png").symlink_to("missing.png")
    assert open_source(tmp_path).skipped_file_names == ["2", "3.HEIC", "4.png"]
    (tmp_path / "1.png").unlink()
    with pytest.raises(VideoError, match=r"skipped: 2, 3\.HEIC"):
        open_source(tmp_path)


def test_first_image_of_another_size_is_named(tmp_path):
    save_numbered(tmp_path, ["1.png", "2.png"])
    for name in "3.png", "4.png":
        Image.new("RGB", (48, 64)).save(tmp_path / name)
    with pytest.raises(VideoError, match=r"3\.png is 48x64 and 1\.png is 64x48"):
        open_source(tmp_path)


def test_two_files_for_one_frame_are_refused(tmp_path):
    save_numbered(tmp_path, ["1.jpg", "1.png"])
    with pytest.raises(VideoError, match="name one frame"):
        open_source(tmp_path)


@pytest.mark.parametrize("byte_count", [0, 4, 200])
def test_unreadable_image_is_named(tmp_path, byte_count):
    for name in "1.png", "2.png":
        Image.fromarray(render_numbered_frames(1, noise=8)[0]).save(tmp_path / name)
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:byte_count])
    with pytest.raises(VideoError, match=r"2\.png"):
        read_images(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_still_image_is_one_upright_frame(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = tmp_path / f"1.{suffix}"
    Image.fromarray(np.uint8(RAMP * 255)).convert("RGB").save(path, exif=exif)
    for source_path in path, tmp_path:
        (image,) = read_images(source_path)
        assert image.shape == (64, 48, 3)
        assert np.abs(image[..., 0] - RAMP.T * 255).max() < 8


def test_jpeg_with_a_second_image_is_one_frame(tmp_path):
    first, second = map(Image.fromarray, render_numbered_frames(2))
    first.save(tmp_path / "photo.jpg", "MPO", save_all=True, append_images=[second])
    assert len(read_images(tmp_path / "photo.jpg")) == 1


def test_still_image_over_the_size_limit_is_refused(tmp_path):
    save_numbered(tmp_path, ["1.png"])
    with pytest.raises(VideoError, match="PRIMACUT_MAX_FRAME_PIXELS"):
        open_source(tmp_path / "1.png", max_frame_pixels=3000)


def test_icc_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Exchange the red and blue primaries, and rename the profile.
    profile = profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "test".encode("utf-16-be"))
    Image.new("RGB", (16, 16), (200, 100, 0)).save(tmp_path / "1.png", icc_profile=profile)
    assert read_images(tmp_path)[0][0, 0].tolist() == pytest.approx([0, 100, 200], abs=2)


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [(np.uint16, 1023), (np.uint16, 4095), (np.uint16, 65535), (np.float32, 1), (np.float32, 255)],
)
def test_wide_gray_sequence_has_one_white_level(tmp_path, dtype, white_level):
    for index, gain in enumerate((0.2, 1)):
        Image.fromarray((RAMP * gain * white_level).astype(dtype)).save(tmp_path / f"{index}.tif")
    for image, gain in zip(read_images(tmp_path), (0.2, 1), strict=True):
        assert np.abs(image[..., 0] - RAMP * gain * 255).max() <= 1.5


@pytest.mark.parametrize(
    ("name", "codec", "stored_format", "white_level"),
    [
        ("1.png", "png", "rgb48be", 1023),
        ("1.png", "png", "rgb48be", 65535),
        ("1.tif", "tiff", "rgb48le", 4095),
        ("1.dpx", "dpx", "gbrp10le", 65535),
    ],
)
def test_wide_color_images(tmp_path, name, codec, stored_format, white_level):
    rgb = np.dstack([RAMP, RAMP / 2, 1 - RAMP])
    samples = np.uint16(rgb * white_level)
    path = save_with_ffmpeg(tmp_path / name, codec, samples, "rgb48le", stored_format)
    for source_path in path, tmp_path:
        assert np.abs(read_images(source_path)[0] - rgb * 255).max() <= 1.5


def test_float_rgb_tiff(tmp_path):
    rgb = np.dstack([RAMP, RAMP / 2, 1 - RAMP]).astype("<f4")
    tags = {256: 64, 257: 48, 259: 1, 262: 2, 273: 20, 277: 3, 278: 48, 279: rgb.nbytes}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()]
    entries += [struct.pack("<HHII", 258, 3, 3, 8), struct.pack("<HHII", 339, 3, 3, 14)]
    entries.sort(key=lambda entry: int.from_bytes(entry[:2], "little"))
    header = struct.pack("<4sI6H", b"II*\0", 20 + rgb.nbytes, 32, 32, 32, 3, 3, 3)
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    (tmp_path / "1.tif").write_bytes(header + rgb.tobytes() + directory)
    assert np.abs(read_images(tmp_path)[0] - rgb * 255).max() <= 1


def test_exr_is_linear_with_premultiplied_alpha(tmp_path):
    rgba = np.full((48, 64, 4), (0.216, 0, 3, 1), np.float32)
    rgba[:, 32:] *= 0.5
    path = save_with_ffmpeg(tmp_path / "1.exr", "exr", rgba, "gbrapf32le")
    for source_path in path, tmp_path:
        image = next(open_source(source_path).read_frames()).to_rgba()
        assert image[0, [0, -1]].tolist() == [[128, 0, 255, 255], [128, 0, 255, 128]]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_shape_on_transparent_png_is_visible(tmp_path, mode):
    image = Image.new("RGBA", (64, 48))
    image.paste((0, 0, 0, 255), (16, 16, 48, 32))
    image.convert(mode).save(tmp_path / "1.png")
    frame = next(open_source(tmp_path).read_frames())
    assert frame.to_rgb()[[0, 24], 32, 0].tolist() == [232, 0]
    assert frame.to_rgba()[[0, 24], 32, 3].tolist() == [0, 255]


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize("image_format", ["WEBP", "AVIF", "PNG", "GIF"])
def test_animation_keeps_frames_times_and_alpha(tmp_path, image_format, has_alpha):
    images = [Image.fromarray(image).convert("RGBA") for image in render_numbered_frames(4)]
    for image in images if has_alpha else ():
        image.paste((0, 0, 0, 0), (0, 0, 16, 16))
    content = io.BytesIO()
    images[0].save(
        content, image_format, save_all=True, append_images=images[1:], duration=[40, 100, 20, 40]
    )
    (path := tmp_path / "animation").write_bytes(content.getvalue())
    source = open_source(path)
    frames = read_by_chunks(source)
    assert [frame.pts * source.time_base * 1000 for frame in frames] == [0, 40, 140, 160]
    assert [frame.to_rgb()[40, 40, 1] for frame in frames] == pytest.approx([8, 16, 24, 32], abs=3)
    for rgba in (frame.to_rgba() for frame in frames):
        assert rgba[[4, 40], 4, 3].tolist() == [0, 255] if has_alpha else rgba is None


def test_tiff_pages_are_frames(tmp_path):
    first, *others = map(Image.fromarray, render_numbered_frames(3))
    thumbnail = first.resize((8, 6))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=[thumbnail, *others])
    assert read_frame_numbers(read_by_chunks(open_source(tmp_path / "stack.tif"))) == [0, 1, 2]
