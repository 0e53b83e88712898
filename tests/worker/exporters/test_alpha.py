"""Alpha matting, on composites whose true alpha and foreground are known."""

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from primacut_worker.exporters.alpha import estimate_alpha
from tests.support.exports import build_context, read_png_archive, run_export

SHAPE = 240, 320
GREEN_BACKDROPS = [(0, 255, 0), (0, 177, 64), (70, 150, 85)]


def render_texture(mean_color, seed):
    noise = np.random.default_rng(seed).normal(0, 120, SHAPE)
    return (mean_color + cv2.GaussianBlur(noise, (0, 0), 3)[..., None]).clip(0, 255)


def render_alpha():
    """A body with two legs, and edges as soft as a camera's."""
    mask = np.zeros(SHAPE, np.float32)
    cv2.circle(mask, (160, 90), 60, 1, -1)
    cv2.line(mask, (140, 120), (110, 220), 1, 22)
    cv2.line(mask, (180, 120), (200, 220), 1, 22)
    return cv2.GaussianBlur(mask, (0, 0), 1)


def composite(foreground, alpha, background):
    return (foreground * alpha[..., None] + background * (1 - alpha[..., None])).astype(np.uint8)


def subsample_chroma(image):
    return av.VideoFrame.from_ndarray(image).reformat(format="yuv420p").to_ndarray(format="rgb24")


def compute_green_excess(image):
    return image[..., 1].astype(int) - image[..., [0, 2]].max(axis=-1)


def test_matte_beats_blurred_mask():
    foreground, alpha = render_texture((190, 70, 110), 0), render_alpha()
    image = composite(foreground, alpha, render_texture((90, 110, 150), 1))
    mask = np.roll(alpha > 0.5, (1, 1), (0, 1)).view(np.uint8)
    matte = estimate_alpha(image, mask)
    blurs = [cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma) for sigma in (0.5, 1, 1.5, 2)]
    blur_error = min(np.abs(blur - alpha).sum() for blur in blurs)
    assert np.abs(matte.alpha / 255 - alpha).sum() < 0.5 * blur_error

    def compute_color_error(colors, weights):
        return (np.abs(colors - foreground).mean(axis=2) * weights).sum()

    blur_error = min(compute_color_error(image, blur) for blur in blurs)
    assert compute_color_error(matte.foreground, matte.alpha / 255) < 0.7 * blur_error


@pytest.mark.parametrize("overshoot_pixels", [0, 2, 7])
@pytest.mark.parametrize("backdrop", GREEN_BACKDROPS)
def test_green_backdrop_leaves_no_fringe(backdrop, overshoot_pixels):
    alpha, foreground = render_alpha(), render_texture((170, 160, 160), 0)
    # The backdrop's light tints the object's outermost pixels.
    foreground[..., 1] += 60 * (1 - cv2.GaussianBlur(alpha, (0, 0), 3))
    image = subsample_chroma(composite(foreground.clip(0, 255), alpha, np.array(backdrop)))
    mask = cv2.dilate((alpha > 0.5).view(np.uint8), np.ones((2 * overshoot_pixels + 1,) * 2))
    matte = estimate_alpha(image, mask)
    assert (compute_green_excess(matte.foreground) * matte.alpha / 255).max() < 8
    assert np.mean((matte.alpha > 127) != (alpha > 0.5)) < 0.005


def test_green_parts_of_object_survive_green_backdrop():
    alpha, foreground = render_alpha(), render_texture((170, 160, 160), 0)
    foreground[80:100, 150:170] = (0, 177, 64)  # A logo of the backdrop's color.
    foreground[:70] = (90, 130, 70)  # An olive hat, which reaches the edge.
    image = composite(foreground, alpha, np.array((0, 177, 64)))
    matte = estimate_alpha(image, (alpha > 0.5).view(np.uint8))
    assert np.mean(matte.alpha[alpha > 0.999] > 240) > 0.995
    assert matte.alpha[80:100, 150:170].min() == matte.alpha[33:60, 160].min() == 255
    assert np.array_equal(matte.foreground[80:100, 150:170], image[80:100, 150:170])
    assert compute_green_excess(matte.foreground[33:60, 160]).min() > 25


def test_green_object_on_green_background_is_not_eroded():
    alpha = render_alpha()
    image = composite(render_texture((60, 150, 50), 0), alpha, render_texture((50, 140, 50), 1))
    matte = estimate_alpha(image, (alpha > 0.5).view(np.uint8))
    assert np.mean((matte.alpha > 127) != (alpha > 0.5)) < 0.005


@pytest.mark.parametrize("dilation_pixels", [-2, 2])
def test_refinement_does_not_undo_dilation(tmp_path, dilation_pixels):
    alpha = render_alpha()
    image = composite(render_texture((170, 160, 160), 0), alpha, np.array((0, 177, 64)))
    Image.fromarray(image).save(tmp_path / "source.png")
    morphology = cv2.dilate if dilation_pixels > 0 else cv2.erode
    mask = morphology((alpha > 0.5).view(np.uint8), np.ones((5, 5)))
    context = build_context(tmp_path / "source.png", [mask], dilation_pixels=dilation_pixels)
    [exported] = read_png_archive(run_export(context, "rgba")).values()
    assert np.mean((exported[..., 3] > 127) != mask) < 0.001


def test_source_transparency_is_kept(tmp_path):
    alpha = (render_alpha() * 255).astype(np.uint8)
    alpha[80:100, 150:170] = 128
    rgba = np.dstack([np.full((*SHAPE, 3), (200, 30, 30), np.uint8), alpha])
    Image.fromarray(rgba).save(tmp_path / "source.png")
    context = build_context(tmp_path / "source.png", [(alpha > 127).view(np.uint8)])
    [exported] = read_png_archive(run_export(context, "rgba")).values()
    assert np.abs(exported[..., 3].astype(int) - alpha).max() < 13
    assert np.abs(exported[alpha > 0][:, :3].astype(int) - (200, 30, 30)).max() < 11
