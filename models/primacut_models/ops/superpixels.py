"""SLIC superpixels, and pooling over them."""

import cv2
import numpy as np


class Superpixels:
    """A partition of an image.

    Attributes:
        labels: (height, width) intp, each pixel's superpixel index; the indices have no gaps.
        areas: (superpixel_count,), in pixels.
    """

    def __init__(
        self,
        lab_image: np.ndarray,
        region_size: int,
        *,
        compactness: float = 12.0,
        iteration_count: int = 2,
        min_fragment_percent: int = 0,
    ) -> None:
        """Partition a (height, width, 3) Lab image into regions about `region_size` pixels wide.

        A nonzero `min_fragment_percent` makes regions connected, and merges those that are smaller
        than this percentage of the average one.
        """
        # SLIC segfaults if a side of the image is much shorter than `region_size`.
        region_size = min(region_size, *lab_image.shape[:2])
        slic = cv2.ximgproc.createSuperpixelSLIC(
            lab_image, cv2.ximgproc.SLIC, region_size, compactness
        )
        slic.iterate(iteration_count)
        if min_fragment_percent:
            slic.enforceLabelConnectivity(min_fragment_percent)
        labels = slic.getLabels().astype(np.intp)
        areas = np.bincount(labels.ravel())
        self.labels = (np.cumsum(areas > 0) - 1)[labels]  # SLIC leaves some indices unused.
        self.areas = areas[areas > 0]

    def pool_mean(self, values: np.ndarray) -> np.ndarray:
        """NRF equation 8: (height, width, channels) to (superpixel_count, channels) float32."""
        sums = [np.bincount(self.labels.ravel(), plane.ravel()) for plane in cv2.split(values)]
        return (np.stack(sums, 1) / self.areas[:, None]).astype(np.float32)

    def to_pixels(self, values: np.ndarray) -> np.ndarray:
        """NRF equation 12's sum: (superpixel_count, ...) to (height, width, ...)."""
        return values.take(self.labels, axis=0)
