"""Scenes to learn from: video frames, photographs, and objects pasted on other backgrounds.

Each function returns several scenes that show the same target, as the frames of a shot do.
"""

from dataclasses import replace

import cv2
import numpy as np

from training.datasets import AnnotatedImage, Datasets, add_alpha
from training.randomness import Random
from training.rendering import Layer, Scene, build_transform

SCENE_SIZES = ((768, 432), (768, 432), (640, 480), (432, 768), (512, 512))
BACKDROP_COLORS = ((20, 200, 40), (0, 255, 0), (40, 150, 70), (30, 80, 220), (245,) * 3, (8,) * 3)


class SceneSampler:
    def __init__(self, datasets: Datasets, rng: Random) -> None:
        self._datasets, self._rng = datasets, rng

    def sample_clip(self, count: int, *, max_gap: int, is_union: bool) -> list[Scene]:
        """Frames of one clip. The target is all of its objects, or else some of them."""
        rng = self._rng
        clip = rng.select(self._datasets.clips)
        start = int(rng.integers(len(clip)))
        gaps = rng.integers(1, max_gap + 1, count - 1) * rng.choice((-1, 1), count - 1)
        # Reflect at the clip's ends.
        period = 2 * (len(clip) - 1)
        indices = (start + np.r_[0, gaps]) % period
        frames = [clip[index] for index in np.minimum(indices, period - indices)]
        label_maps = [frame.read_labels() for frame in frames]
        present = np.unique(label_maps[0][::4, ::4])[1:].tolist() or [1]
        alphas = np.zeros((2, 256), np.uint8)
        alphas[0, slice(1, None) if is_union else rng.select(present)] = 255
        alphas[1, 1:] = 255 - alphas[0, 1:]
        scenes = []
        for frame, labels in zip(frames, label_maps, strict=True):
            image = frame.read_image()
            target, others = (add_alpha(image, cv2.LUT(labels, alpha)) for alpha in alphas)
            layers = [Layer(target, is_target=True, is_opaque=True)]
            scenes.append(Scene(layers if is_union else [*layers, Layer(others, is_target=False)]))
        return scenes

    def sample_photograph(self, count: int) -> list[Scene]:
        rgba = self._select_photograph(people_probability=0.06).read_rgba()
        deformation = self._rng.uniform(0, 0.02) * min(rgba.shape[:2]) * (count > 1)
        return [Scene([Layer(rgba, True, is_opaque=True, deformation=deformation)])] * count

    def sample_composite(self, count: int, *, is_salient: bool) -> list[Scene]:
        """An object on another background. Unless `is_salient`, that has an object of its own."""
        rng = self._rng
        backgrounds = [self._sample_background(is_empty=is_salient) for _ in range(2)]
        scenes = [Scene([backgrounds[0 if rng.bernoulli(0.8) else 1]]) for _ in range(count)]
        size = rng.log_uniform(0.06 if is_salient else 0.15, 0.8)
        return self._add_object(scenes, self._sample_cutout(), size, is_target=True)

    def sample_portrait(self, count: int) -> list[Scene]:
        """A large subject, cut by the frame's lower edge, mostly on a plain backdrop."""
        rng = self._rng
        background = self._sample_backdrop() if rng.bernoulli(0.7) else self._sample_background()
        cutout = _crop_to_alpha(self._select_photograph(people_probability=0.35).read_rgba())
        cutout = cutout[: max(round(len(cutout) * min(rng.uniform(0.4, 1.3), 1)), 2)]
        height, width = background.rgba.shape[:2]
        scale = min(rng.uniform(0.65, 1.15) * height / len(cutout), 1.3 * width / cutout.shape[1])
        x = width * rng.uniform(0.35, 0.65)
        scenes = []
        for _ in range(count):
            transform = build_transform(
                (cutout.shape[1] / 2, len(cutout)),
                (x + rng.normal(0, 0.04 * width), height * 1.05),
                (scale, scale),
                rng.normal(0, 0.03),
            )
            layer = Layer(cutout, True, transform=transform, deformation=0.008 * len(cutout))
            scenes.append(Scene([background, layer]))
        return scenes

    def sample_empty(self) -> Scene:
        is_plain = self._rng.bernoulli(0.2)
        return Scene([self._sample_backdrop() if is_plain else self._sample_background()])

    def add_neighbor(self, scenes: list[Scene], *, is_target: bool = False) -> list[Scene]:
        """Add an object beside the target, in front of it or behind; sometimes a look-alike."""
        rng, cutout = self._rng, self._sample_cutout(people_probability=0.2)
        bounds = scenes[0].find_target_bounds()
        if bounds is None:
            return scenes
        if rng.bernoulli(0.25):
            lookalike = next(layer.rgba for layer in scenes[0].layers if layer.is_target)
            cutout = _crop_to_alpha(lookalike)[:, ::-1].copy()
            cutout[..., :3] = cutout[..., :3].clip(0, 225) * rng.uniform(0.75, 1.13, 3)
        size = min(max(bounds[2:] - bounds[:2]) / min(scenes[0].size), 0.9) * rng.uniform(0.4, 1.1)
        return self._add_object(scenes, cutout, max(size, 0.03), is_target=is_target)

    def add_occluders(self, scenes: list[Scene]) -> list[Scene]:
        """Add poles and branches in front of everything."""
        rng, (height, width) = self._rng, scenes[0].layers[0].rgba.shape[:2]
        texture = cv2.resize(self._sample_background().rgba[..., :3], (width, height))
        results = []
        for scene in scenes:
            alpha = np.zeros((height, width), np.uint8)
            for _ in range(rng.integers(1, 5)):
                x, lean = int(rng.integers(width)), int(rng.normal(0, width / 6))
                thickness = int(rng.log_uniform(2, 24))
                cv2.line(alpha, (x - lean, 0), (x + lean, height), (255,), thickness, cv2.LINE_AA)
            results.append(Scene([*scene.layers, Layer(cv2.merge([texture, alpha]), False)]))
        return results

    def _add_object(
        self, scenes: list[Scene], cutout: np.ndarray, size: float, *, is_target: bool
    ) -> list[Scene]:
        """Paste `cutout`, with its longer side `size` of the scene's shorter one."""
        rng = self._rng
        # Light from the surroundings makes the object harder to tell from them.
        tint, ambient = rng.uniform(0, 0.4), cv2.mean(scenes[0].layers[0].rgba)[:3]
        mixing = np.c_[np.diag([1 - tint] * 3 + [1]), np.r_[np.multiply(ambient, tint), 0]]
        cutout = cv2.transform(cutout, mixing)
        is_behind, direction = rng.bernoulli(0.65), rng.uniform(0, 2 * np.pi)
        results = []
        for scene in scenes:
            scale = size * min(scene.size) / max(cutout.shape[:2]) * rng.log_uniform(0.85, 1.18)
            center = scene.size * rng.uniform(0.15, 0.85, 2)
            if (bounds := scene.find_target_bounds()) is not None:
                angle = direction + rng.normal(0, 0.7)
                reach = (bounds[2:] - bounds[:2] + scale * np.array(cutout.shape[1::-1])) / 2
                offset = reach * (np.cos(angle), 0.6 * np.sin(angle)) * rng.uniform(0.45, 1.1)
                center = (bounds[:2] + bounds[2:]) / 2 + offset
            transform = build_transform(
                np.array(cutout.shape[1::-1]) / 2, center, (scale, scale), rng.normal(0, 0.15)
            )
            layer = Layer(cutout, is_target, transform=transform, deformation=0.015 * len(cutout))
            # Drawing the target again puts the new object behind it.
            front = [replace(each, is_opaque=False) for each in scene.layers if each.is_target]
            results.append(Scene([*scene.layers, layer, *(front if is_behind else [])]))
        return results

    def _select_photograph(self, *, people_probability: float) -> AnnotatedImage:
        datasets, weights = self._datasets, (people_probability, 0.01, 0.99 - people_probability)
        return self._rng.select(
            self._rng.select([datasets.people, datasets.mattes, datasets.duts], weights)
        )

    def _sample_cutout(self, *, people_probability: float = 0.08) -> np.ndarray:
        """Return RGBA of an object that its photograph's sides and top do not cut."""
        while True:
            rgba = self._select_photograph(people_probability=people_probability).read_rgba()
            alpha = rgba[..., 3]
            if alpha.any() and not (alpha[0].any() or alpha[:, 0].any() or alpha[:, -1].any()):
                return _crop_to_alpha(rgba)

    def _sample_background(self, *, is_empty: bool = True) -> Layer:
        """Return a photograph, or if `is_empty` the largest strip beside its object."""
        rng = self._rng
        while True:
            if rng.bernoulli(0.3):
                rgba = self.sample_clip(1, max_gap=1, is_union=True)[0].layers[0].rgba
            else:
                rgba = rng.select(self._datasets.duts).read_rgba()
            if not is_empty:
                return Layer(rgba, is_target=False, is_opaque=True)
            x, y, width, height = cv2.boundingRect(cv2.extractChannel(rgba, 3))
            strips = rgba[:, :x], rgba[:, x + width :], rgba[:y], rgba[y + height :]
            strip = max(strips, key=np.size)
            if strip.size > 0.25 * rgba.size:
                strip = strip[-strip.shape[1] * 3 // 2 :, : len(strip) * 5 // 2]
                size = SCENE_SIZES[0] if strip.shape[1] > len(strip) else rng.select(SCENE_SIZES)
                return Layer(cv2.resize(strip, size), is_target=False, is_opaque=True)

    def _sample_backdrop(self) -> Layer:
        rng = self._rng
        color = rng.select(BACKDROP_COLORS) if rng.bernoulli(0.6) else rng.uniform(0, 255, 3)
        shading = 1 + rng.smooth_noise((32, 32), int(rng.integers(2, 6))) * rng.uniform(0, 0.15)
        image = ((color + rng.normal(0, 8, 3)) * shading[..., None]).clip(0, 255).astype(np.uint8)
        rgba = cv2.merge([image, np.zeros((32, 32), np.uint8)])
        return Layer(cv2.resize(rgba, rng.select(SCENE_SIZES)), is_target=False, is_opaque=True)


def _crop_to_alpha(rgba: np.ndarray) -> np.ndarray:
    """Crop to the object, with a transparent border whose colors continue the image's."""
    x, y, width, height = cv2.boundingRect(cv2.extractChannel(rgba, 3))
    if width < 2 or height < 2:
        return rgba
    cropped = np.pad(rgba[y : y + height, x : x + width], ((2, 2), (2, 2), (0, 0)), "edge")
    cropped[[0, 1, -2, -1], :, 3] = cropped[:, [0, 1, -2, -1], 3] = 0
    return cropped
