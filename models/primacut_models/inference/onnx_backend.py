"""The CPU backend: ONNX Runtime with int8 matrix products, and one frame to a thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
import onnxruntime

from primacut_models.inference.backend import PastedMasks, RoiLogits
from primacut_models.inference.onnx_cache import prepare_model
from primacut_models.ops.boxes import Box
from primacut_models.ops.frame_pixels import read_rgb_region
from primacut_models.ops.frames import Frame
from primacut_models.ops.parallel import FrameThreadPool


class OnnxBackend:
    # A larger batch is no faster on a CPU, and its samples would share their quantization ranges.
    batch_size = 1
    xp: ModuleType = np

    def __init__(
        self,
        programs: Sequence[str],
        threads: FrameThreadPool,
        cache_directory: Path,
        backbone_directory: Path | None,
        *,
        is_sequential: bool,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads.count if is_sequential else 1
        # Each session has its own threads, and spinning would take the cores from the next one.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The fused kernel takes five times as long as the two that it replaces.
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "SkipLayerNormFusion"
        )

        def load_session(program: str) -> onnxruntime.InferenceSession:
            model_path = prepare_model(program, cache_directory, backbone_directory)
            return onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])

        self._threads = threads
        self._sessions = dict(zip(programs, threads.map(load_session, programs), strict=True))

    def map_batches[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return self._threads.map(function, items)

    def run(self, program: str, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        session = self._sessions[program]
        names = (each.name for each in session.get_inputs())
        return session.run(None, dict(zip(names, inputs, strict=True)))

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array.astype(np.float32) if array.dtype == np.float16 else array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def load_frames(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        return frames

    def crop_frames(
        self, frame_batch: Sequence[Frame], rois: Sequence[Box], size: int
    ) -> np.ndarray:
        pairs = zip(frame_batch, rois, strict=True)
        return np.stack([read_rgb_region(frame, roi, (size, size)) for frame, roi in pairs])

    def paste_masks(self, objects: Sequence[RoiLogits], shape: tuple[int, int]) -> PastedMasks:
        frame_count = len(objects[0].rois)
        labels = np.zeros((frame_count, *shape), np.uint8)
        extents = np.zeros((frame_count, len(objects), 5), int)
        for index, frame_labels in enumerate(labels):
            # A single object needs no comparison, which saves three passes over the ROI.
            best = np.zeros(shape, np.float32) if len(objects) > 1 else None
            for label, rois, logits in objects:
                region = rois[index].crop(frame_labels)
                upsampled = cv2.resize(logits[index], region.shape[::-1])
                if best is None:
                    np.multiply((upsampled > 0).view(np.uint8), np.uint8(label), out=region)
                else:
                    best_region = rois[index].crop(best)
                    np.copyto(region, np.uint8(label), where=upsampled > best_region)
                    np.maximum(best_region, upsampled, out=best_region)
            for extent, (label, rois, _) in zip(extents[index], objects, strict=True):
                rows, columns = rois[index].to_slices(shape)
                mask = (frame_labels[rows, columns] == label).view(np.uint8)
                x, y, width, height = cv2.boundingRect(mask)
                extent[:] = cv2.countNonZero(mask), columns.start + x, rows.start + y, width, height
        return PastedMasks(labels, extents)
