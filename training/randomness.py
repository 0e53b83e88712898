"""The random draws that the sample generators share."""

import math
from collections.abc import Sequence

import cv2
import numpy as np


class Random(np.random.Generator):
    def __init__(self, *seeds: int) -> None:
        super().__init__(np.random.PCG64(seeds))

    def bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def select[Item](self, items: Sequence[Item], weights: Sequence[float] | None = None) -> Item:
        return items[int(self.choice(len(items), p=weights))]

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def smooth_noise(self, shape: tuple[int, ...], cells: int, channels: int = 1) -> np.ndarray:
        coarse = self.standard_normal((cells, cells, channels), dtype=np.float32)
        return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
