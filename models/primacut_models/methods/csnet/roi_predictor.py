"""Runs the network on an ROI crop around an object, in a batch of frames."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from primacut_models.inference.backend import InferenceBackend, NetworkOutput, snap_roi
from primacut_models.methods.csnet.artifacts import ObjectMemory
from primacut_models.methods.csnet.config import NetworkPass, RoiConfig
from primacut_models.ops.arrays import Array
from primacut_models.ops.box_masks import BoxMask
from primacut_models.ops.boxes import Box
from primacut_models.ops.network_inputs import (
    CELLS_PER_PATCH,
    EMPTY_ENTRY,
    KEY_DIM,
    build_guidance,
)

EMPTY_MEMORY = ObjectMemory(
    keys=np.zeros((1, 1, 1, KEY_DIM), np.float32),
    masks=np.zeros((1, 1, 1, CELLS_PER_PATCH**2), np.float32),
    kinds=np.full((1, 1), EMPTY_ENTRY, np.float32),
)


class MaskStatistics(NamedTuple):
    predicted_iou: float
    expected_error: float
    """The area that the probabilities expect to be wrong, as a fraction of the mask's."""
    missing_fraction: float
    """How much of what the memory expects is not in the mask."""
    left_coverage: float
    """The fraction of the ROI's left edge that the mask covers."""
    top_coverage: float
    right_coverage: float
    bottom_coverage: float


class RoiPrediction(NamedTuple):
    rois: list[Box]
    statistics: list[MaskStatistics]
    output: NetworkOutput
    """On the device."""


class RoiPredictor(NamedTuple):
    backend: InferenceBackend
    config: RoiConfig
    frame_shape: tuple[int, int]
    active_box: Box

    def predict(
        self,
        crop_rois: Callable[[Sequence[Box], int], Array],
        boxes: Sequence[Box],
        memory: ObjectMemory,
        priors: Sequence[BoxMask] | None = None,
    ) -> RoiPrediction:
        """Segment an object near each box. An ROI grows while it truncates its mask.

        Args:
            crop_rois: Returns the frames' ROIs at a size, as `InferenceBackend.crop_frames` does.
            priors: A rough mask for each frame.
        """
        config = self.config
        memory = memory if config.use_memory else EMPTY_MEMORY
        rois = [self.build_roi(box) for box in boxes]
        crops = crop_rois(rois, config.size)
        output = self._run(config.passes[0], crops, rois, memory, priors)
        statistics = self._read_statistics(output)
        for _ in range(config.max_growth_count):
            grown_rois = list(map(self._expand_roi_to_fit_mask, rois, statistics, strict=True))
            if not (indices := [i for i, roi in enumerate(rois) if roi != grown_rois[i]]):
                break
            rois, selection = grown_rois, self.backend.to_device(np.array(indices))
            crops = crop_rois(rois, config.size)
            # Most batches have a few such frames, so only those run again.
            repeated = self._run(
                config.passes[0],
                crops[selection],
                [rois[i] for i in indices],
                memory,
                priors and [priors[i] for i in indices],
            )
            for values, new_values in zip(output, repeated, strict=True):
                values[selection] = new_values
            statistics = self._read_statistics(output)
        others = [self._run(each, crops, rois, memory, priors).logits for each in config.passes[1:]]
        if others:
            output = output._replace(logits=sum(others, output.logits) / len(config.passes))
        return RoiPrediction(rois, statistics, output)

    def build_roi(self, box: Box) -> Box:
        config = self.config
        width, height = (
            side * config.box_scale + config.padding for side in (box.width, box.height)
        )
        return self._fit_roi(box.resize(width, height))

    def _read_statistics(self, output: NetworkOutput) -> list[MaskStatistics]:
        return [MaskStatistics(*row) for row in self.backend.to_host(output.statistics).tolist()]

    def _fit_roi(self, roi: Box) -> Box:
        """Widen `roi` until a square shows it with little stretch, inside the active area."""
        frame_size = np.array(self.frame_shape[::-1])
        size = np.maximum((roi.width, roi.height) * frame_size, self.config.min_side_pixels)
        start, stop = np.reshape(self.active_box, (2, 2))
        size = np.maximum(size, size[::-1] / self.config.max_stretch) / frame_size
        size = np.minimum(size, stop - start)
        corner = np.clip(roi.center - size / 2, start, stop - size)
        return snap_roi(Box(*corner, *(corner + size)), self.frame_shape)

    def _expand_roi_to_fit_mask(self, roi: Box, statistics: MaskStatistics) -> Box:
        edges = []
        for edge, limit, step, coverage in zip(
            roi,
            self.active_box,
            (-roi.width, -roi.height, roi.width, roi.height),
            statistics[3:],
            strict=True,
        ):
            # Snapping leaves an edge up to two pixels from the active area's.
            has_room = (limit - edge) / step > 0.01
            is_truncated = has_room and coverage > self.config.min_edge_coverage
            edges.append(edge + self.config.growth * step * is_truncated)
        grown = Box(*edges)
        if grown == roi:
            return roi
        return self._fit_roi(grown.to_local(self.active_box).to_parent(self.active_box))

    def _run(
        self,
        network_pass: NetworkPass,
        crops: Array,
        rois: Sequence[Box],
        memory: ObjectMemory,
        priors: Sequence[BoxMask] | None,
    ) -> NetworkOutput:
        grid_size, is_mirrored = network_pass
        backend, grid = self.backend, (grid_size, grid_size)
        if priors is None:
            guidance = get_guidance(backend, grid_size, len(rois), is_roi=self.config.use_memory)
        else:
            cell_shape = grid_size * CELLS_PER_PATCH, grid_size * CELLS_PER_PATCH
            masks = (prior.render(roi, cell_shape) for prior, roi in zip(priors, rois, strict=True))
            stacked = np.stack([build_guidance(grid, is_roi=True, prior=mask) for mask in masks])
            guidance = backend.to_device(stacked)

        def flip(array: Array) -> Array:
            return backend.xp.flip(array, (2,)) if is_mirrored else array

        output = NetworkOutput(*backend.run("csnet", flip(crops), flip(guidance), *memory))
        return output._replace(logits=flip(output.logits))


@cache
def get_guidance(
    backend: InferenceBackend, grid_size: int, batch_size: int, *, is_roi: bool
) -> Array:
    guidance = backend.to_device(build_guidance((grid_size, grid_size), is_roi=is_roi)[None])
    return backend.xp.broadcast_to(guidance, (batch_size, *guidance.shape[1:]))
