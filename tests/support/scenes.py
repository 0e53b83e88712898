"""Videos with known masks, composed from the development clips."""

from functools import cache
from itertools import islice

import cv2
import numpy as np

from primacut import segment
from primacut.evaluation.metrics import compute_iou
from primacut.evaluation.pairing import read_foreground
from primacut_models.ops.boxes import Box
from tests.support.video_io import read_images, write_h264

WIDTH, HEIGHT = 426, 240
FOREGROUNDS = {
    "horse": ("horsejump-low", 0),
    "skater": ("rollerblade", 12),
    "flamingo": ("flamingo", 0),
}


class SyntheticScenes:
    def __init__(self, clips):
        self.clips = clips
        self._read_frame = cache(self._read_frame)
        # The water and bank beside the duck.
        self.background = cv2.resize(
            self._read_frame("mallard-fly", 0)[0][:220, :400], (WIDTH + 60, HEIGHT)
        )

    def read_clip(self, name, count):
        images = islice(read_images(self.clips / f"{name}.mp4"), count)
        paths = sorted((self.clips / name).glob("*.png"))[:count]
        resized = [
            cv2.resize(each, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for each in images
        ]
        masks = [
            cv2.resize(read_foreground(path) * np.uint8(255), (WIDTH, HEIGHT)) > 127
            for path in paths
        ]
        return resized, masks

    def compose_frame(self, index, *placements):
        """Each of `placements` is (name, x, y, height), in fractions. Returns image and labels."""
        pan = abs(index % 120 - 60)
        image = self.background[:, pan : pan + WIDTH].copy()
        labels = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, (name, x, y, height) in enumerate(placements, 1):
            frame, mask = self._read_frame(*FOREGROUNDS[name])
            foreground = Box.from_mask(mask).crop(np.dstack([frame, mask * np.uint8(255)]))
            scale = height * HEIGHT / len(foreground)
            foreground = cv2.resize(
                foreground, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
            )
            corner = x * WIDTH - foreground.shape[1] / 2, y * HEIGHT - len(foreground) / 2
            layer = cv2.warpAffine(foreground, np.c_[np.eye(2), corner], (WIDTH, HEIGHT))
            alpha = layer[..., 3:] / 255
            image = (layer[..., :3] * alpha + image * (1 - alpha)).astype(np.uint8)
            labels[alpha[..., 0] > 0.5] = label
        return image, labels

    def render_clip(self, count, get_placements):
        frames = [self.compose_frame(index, *get_placements(index)) for index in range(count)]
        return [list(part) for part in zip(*frames, strict=True)]

    def render_moving_objects(self, count, names):
        def get_placements(index):
            return [
                (name, (n + 0.5) / len(names) + 0.07 * np.sin(index / 7 + n), 0.5, 0.55)
                for n, name in enumerate(names)
            ]

        return self.render_clip(count, get_placements)

    def _read_frame(self, clip, index):
        image = next(islice(read_images(self.clips / f"{clip}.mp4"), index, None))
        return image, read_foreground(self.clips / clip / f"{index:05d}.png")


def segment_to_labels(video, **options):
    return [mask.labels for mask in segment(video, **options)]


def segment_images(directory, images, **options):
    return segment_to_labels(write_h264(directory / "scene.mp4", images), **options)


def compute_ious(ground_truth, masks):
    return np.array([compute_iou(a > 0, b > 0) for a, b in zip(ground_truth, masks, strict=True)])
