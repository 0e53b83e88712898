"""Training batches: scenes, framed as the product frames them."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from torch.utils.data import Dataset

from primacut_models.ops.network_inputs import (
    AUTOMATIC_ENTRY,
    CELLS_PER_PATCH,
    EMPTY_ENTRY,
    PROMPT_ENTRY,
    build_guidance,
    group_cells,
)
from primacut_models.ops.optical_flow import (
    build_flow_input,
    compute_optical_flow,
    compute_residual_flow,
)
from training.augmentation import augment_image, coarsen_mask, corrupt_mask, sample_color_matrix
from training.datasets import Datasets
from training.randomness import Random
from training.rendering import Rendering, Scene, build_transform, render_scene
from training.scenes import SceneSampler
from training.synthetic_motion import synthesize_motion

# The views of one object that serve as each other's memory.
VIEW_COUNT = 4
# (patches, pixels) along a side.
FRAME_ROI_SIZES = ((9, 216), (9, 216), (12, 320), (12, 320), (15, 400), (15, 400), (20, 480))
MEMORY_ROI_SIZES = ((12, 288), (12, 288), (16, 384))
FULL_FRAME_GRIDS = ((12, 21), (15, 27), (13, 18), (21, 12))
# A batch of ROIs with more patches along a side has half as many samples.
MAX_FULL_BATCH_GRID_SIZE = 15
MAX_ROI_STRETCH = 2.2
PAPER_SIDES = (192, 224, 224, 256, 320)


class Batch(NamedTuple):
    """Each run of VIEW_COUNT samples shares a memory; `memory_kinds` says who reads what."""

    images: np.ndarray
    targets: np.ndarray
    """(batch, height, width) uint8."""
    guidance: np.ndarray
    memory_masks: np.ndarray
    """(batch, patches, cells): each sample's mask as an entry in the others' memory."""
    memory_kinds: np.ndarray
    """(batch, VIEW_COUNT)."""


class SeededBatches[Item](Dataset[Item]):
    """A step's batch depends on the seed and the step's index alone."""

    def __init__(self, datasets: Datasets, *, seed: int, batch_size: int) -> None:
        self.datasets, self.seed, self.batch_size = datasets, seed, batch_size


class PaperBatches(SeededBatches[tuple[np.ndarray, np.ndarray]]):
    """Full frames resized to a square, and their masks. This network sees no motion."""

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = Random(self.seed, step)
        sampler, side = SceneSampler(self.datasets, rng), rng.select(PAPER_SIDES)
        images, targets = [], []
        for _ in range(self.batch_size):
            scene = _sample_salient_scene(sampler, rng)
            camera = _sample_frame_camera(scene, (side, side), rng)
            image, target, _ = render_scene(scene, camera, (side, side), rng)
            images.append(augment_image(image, sample_color_matrix(rng), rng))
            targets.append(cv2.resize(target, (side // 2 + 1,) * 2, interpolation=cv2.INTER_AREA))
        return np.stack(images), np.stack(targets)


class CSNetBatches(SeededBatches[Batch]):
    """A batch holds full frames with motion, or ROIs as `track` or `segment` crops them."""

    def __getitem__(self, step: int) -> Batch:
        rng = Random(self.seed, step)
        sampler = SceneSampler(self.datasets, rng)
        kind = rng.select(("full frame", "memory", "frame"), (0.24, 0.2, 0.56))
        samples: list[tuple[np.ndarray, ...]] = []
        if kind == "full frame":
            grid = rng.select(FULL_FRAME_GRIDS)
            count = max(self.batch_size * 3 // 4 // VIEW_COUNT, 1) * VIEW_COUNT
            samples = [_sample_full_frame(sampler, grid, rng) for _ in range(count)]
        else:
            side, size = rng.select(MEMORY_ROI_SIZES if kind == "memory" else FRAME_ROI_SIZES)
            count = self.batch_size // (2 if side > MAX_FULL_BATCH_GRID_SIZE else 1)
            while len(samples) < count:
                samples += _sample_rois(sampler, side, size, rng, has_priors=kind == "memory")
        images, targets, guidance, masks, kinds = map(np.stack, zip(*samples, strict=True))
        return Batch(images, targets, guidance, masks, kinds)


def _sample_salient_scene(sampler: SceneSampler, rng: Random) -> Scene:
    generators: tuple[Callable[[], Scene], ...] = (
        lambda: sampler.sample_photograph(1)[0],
        lambda: sampler.sample_composite(1, is_salient=True)[0],
        lambda: sampler.sample_portrait(1)[0],
        lambda: sampler.sample_clip(1, max_gap=1, is_union=True)[0],
        sampler.sample_empty,
    )
    return rng.select(generators, (0.64, 0.17, 0.11, 0.03, 0.05))()


def _sample_full_frame(
    sampler: SceneSampler, grid: tuple[int, int], rng: Random
) -> tuple[np.ndarray, ...]:
    shape = grid[0] * 16, grid[1] * 16
    if rng.bernoulli(0.13):
        scenes = sampler.sample_clip(2, max_gap=3, is_union=True)
        camera = _sample_frame_camera(scenes[0], shape, rng)
        view, other = (render_scene(scene, camera, shape, rng) for scene in scenes)
        motion = compute_residual_flow(
            compute_optical_flow(build_flow_input(view.image), build_flow_input(other.image))
        )
    else:
        scenes, is_moving = [_sample_salient_scene(sampler, rng)], rng.bernoulli(0.62)
        # Motion is what tells the primary object from the static ones around it.
        for _ in range(rng.integers(1, 4) if is_moving and rng.bernoulli(0.3) else 0):
            scenes = sampler.add_neighbor(scenes)
        if rng.bernoulli(0.08):
            scenes = sampler.add_occluders(scenes)
        view = render_scene(scenes[0], _sample_frame_camera(scenes[0], shape, rng), shape, rng)
        motion = synthesize_motion(view.image, view.target, rng, is_moving=is_moving)
    cell_shape = grid[0] * CELLS_PER_PATCH, grid[1] * CELLS_PER_PATCH
    motion = cv2.resize(motion, cell_shape[::-1])
    return (
        augment_image(view.image, sample_color_matrix(rng), rng),
        view.target,
        build_guidance(grid, is_roi=False, motion=motion),
        group_cells(np.zeros(cell_shape, np.float32)),
        np.full(VIEW_COUNT, EMPTY_ENTRY, np.float32),
    )


def _sample_rois(
    sampler: SceneSampler, side: int, size: int, rng: Random, *, has_priors: bool
) -> list[tuple[np.ndarray, ...]]:
    scenes = _sample_shot(sampler, rng)
    shape, is_mirrored = (size, size), rng.bernoulli(0.5)
    views = []
    for scene in scenes:
        camera = _sample_roi_camera(scene, shape, rng, is_mirrored != rng.bernoulli(0.1))
        views.append(render_scene(scene, camera, shape, rng))
    masks, kinds = _sample_memory(views, side, rng)
    if rng.bernoulli(0.1):
        # The object has gone, and something else is salient. No other view reads this one.
        scene = _sample_salient_scene(sampler, rng)
        camera = _sample_roi_camera(scene, shape, rng, is_mirrored)
        image, other, _ = render_scene(scene, camera, shape, rng)
        views[-1] = Rendering(image, np.zeros_like(other), other)
        kinds[:, -1] = EMPTY_ENTRY
        for reader in np.flatnonzero(~kinds.any(1)):
            kinds[reader, (reader + 1) % (VIEW_COUNT - 1)] = AUTOMATIC_ENTRY
    # A memory is built from rough masks, at first with no other entry to read.
    prior_probability = 0.35 if has_priors else 0.0
    if has_priors and rng.bernoulli(0.3):
        kinds[:], prior_probability = EMPTY_ENTRY, 1.0
    color_matrix = sample_color_matrix(rng)
    samples: list[tuple[np.ndarray, ...]] = []
    for view, mask, view_kinds in zip(views, masks, kinds, strict=True):
        prior = None
        if rng.bernoulli(prior_probability):
            target, others = _resize_to_cells(view, side)
            # A rough mask is rarely wrong about which object it is, unless a memory says so.
            others *= view_kinds.any() or rng.bernoulli(0.3)
            prior = corrupt_mask(target, others, rng) if rng.bernoulli(0.35) else target
            prior = coarsen_mask(prior, rng)
        guidance = build_guidance((side, side), is_roi=True, prior=prior)
        image = augment_image(view.image, color_matrix, rng)
        samples.append((image, view.target, guidance, group_cells(mask), view_kinds))
    return samples


def _sample_shot(sampler: SceneSampler, rng: Random) -> list[Scene]:
    generators: tuple[Callable[[], list[Scene]], ...] = (
        lambda: sampler.sample_clip(
            VIEW_COUNT, max_gap=rng.select((10, 30, 80)), is_union=rng.bernoulli(0.45)
        ),
        lambda: sampler.sample_photograph(VIEW_COUNT),
        lambda: sampler.sample_composite(VIEW_COUNT, is_salient=False),
        lambda: sampler.sample_portrait(VIEW_COUNT),
    )
    scenes = rng.select(generators, (0.3, 0.53, 0.1, 0.07))()
    if rng.bernoulli(0.42):
        scenes = sampler.add_neighbor(scenes, is_target=rng.bernoulli(0.2))
    return sampler.add_occluders(scenes) if rng.bernoulli(0.07) else scenes


def _sample_memory(
    views: list[Rendering], side: int, rng: Random
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each view's mask as a memory entry, and the kind of each entry for each reader."""
    cells = [_resize_to_cells(view, side) for view in views]
    masks = [target for target, _ in cells]
    kinds = np.full((VIEW_COUNT, VIEW_COUNT), AUTOMATIC_ENTRY, np.float32)
    np.fill_diagonal(kinds, EMPTY_ENTRY)
    mode = rng.select(("automatic", "prompted", "corrected"), (0.6, 0.28, 0.12))
    if mode == "automatic":
        for index in rng.permutation(VIEW_COUNT)[: rng.select((0, 1, 1, 2))]:
            masks[index] = corrupt_mask(*cells[index], rng)
    elif mode == "prompted":
        # Tracking starts with a single entry.
        for reader in range(VIEW_COUNT):
            kinds[reader] *= rng.random(VIEW_COUNT) < 0.4
            kinds[reader, (reader + rng.integers(1, VIEW_COUNT)) % VIEW_COUNT] = PROMPT_ENTRY
    else:
        # One prompt overrules entries that all make the same mistake.
        seed = int(rng.integers(2**31))
        masks[1:] = [corrupt_mask(*each, Random(seed)) for each in cells[1:]]
        kinds[:, 0] = PROMPT_ENTRY
    return masks, kinds


def _resize_to_cells(view: Rendering, side: int) -> tuple[np.ndarray, np.ndarray]:
    size = (side * CELLS_PER_PATCH,) * 2
    target, others = (
        cv2.resize(mask, size, interpolation=cv2.INTER_AREA) / np.float32(255) for mask in view[1:]
    )
    return target, others


def _sample_frame_camera(scene: Scene, shape: tuple[int, int], rng: Random) -> np.ndarray:
    size = scene.size * (1 - rng.uniform(0, 0.3) * rng.bernoulli(0.6))
    # Crop, rather than stretch a frame by more than this.
    aspect = shape[1] / shape[0]
    size = np.minimum(size, size[::-1] * (aspect, 1 / aspect) * 1.4)
    center = size / 2 + (scene.size - size) * rng.beta(2, 2, 2)
    return _build_camera(center, size, shape, rng.bernoulli(0.5), 0.0)


def _sample_roi_camera(
    scene: Scene, shape: tuple[int, int], rng: Random, is_mirrored: bool
) -> np.ndarray:
    """The target's box as roughly as tracking knows it; sometimes a wide search, or a miss."""
    bounds = scene.find_target_bounds()
    if bounds is None or rng.bernoulli(0.05):
        corner = scene.size * rng.uniform(0, 0.7, 2)
        bounds = np.r_[corner, corner + scene.size * rng.uniform(0.15, 0.4, 2)]
    extent = np.tile(bounds[2:] - bounds[:2], 2) * (-1, -1, 1, 1)
    low, high = rng.select(((0.01, 0.25), (-0.15, 0.6), (0.2, 2.0)), (0.62, 0.26, 0.12))
    bounds = bounds + extent * rng.uniform(low, high, 4)
    size = np.maximum(bounds[2:] - bounds[:2], 48)
    size = np.minimum(np.maximum(size, size[::-1] / MAX_ROI_STRETCH), scene.size)
    center = np.clip((bounds[:2] + bounds[2:]) / 2, size / 2, scene.size - size / 2)
    return _build_camera(center, size, shape, is_mirrored, rng.normal(0, 0.1) * rng.bernoulli(0.5))


def _build_camera(
    center: np.ndarray, size: np.ndarray, shape: tuple[int, int], is_mirrored: bool, angle: float
) -> np.ndarray:
    output_size = np.array(shape[::-1])
    scale = size / output_size * (-1 if is_mirrored else 1, 1)
    return build_transform(output_size / 2, center, scale, angle)
