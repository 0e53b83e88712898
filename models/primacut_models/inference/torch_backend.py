"""The CUDA backend: batches in half precision. Frames stay on the device until they are masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from primacut_models.inference.backend import PastedMasks, RoiLogits
from primacut_models.inference.programs import build_program
from primacut_models.inference.resampling import crop_planes, paste_objects
from primacut_models.ops.boxes import Box
from primacut_models.ops.frames import Frame
from primacut_models.ops.parallel import FrameThreadPool


class FrameBatch(NamedTuple):
    planes: list[Tensor]
    """Luma, (batch, 1, height, width), and chroma at half that size; or RGB alone. All uint8."""
    matrices: Tensor
    """(batch, 3, 4), from the planes' values to RGB."""


class TorchBackend:
    batch_size = 32
    xp: ModuleType = torch

    def __init__(
        self,
        programs: Sequence[str],
        device: str,
        backbone_directory: Path | None,
        dtype: torch.dtype = torch.float16,
        thread_count: int = 2,
    ) -> None:
        """With two threads, one fills a batch or awaits its result while one launches kernels."""
        self._device = torch.device(device)
        self._is_cuda = self._device.type == "cuda"
        if self._is_cuda:
            # cuDNN builds a plan for each new batch size, which takes longer than a chunk does.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self._dtype = dtype
        self._threads = FrameThreadPool(thread_count)
        self._programs = {
            name: build_program(name, backbone_directory)
            .requires_grad_(False)
            .to(self._device, self._dtype)
            for name in programs
        }

    def map_batches[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return self._threads.map(function, items)

    def run(self, program: str, *inputs: np.ndarray | Tensor) -> Sequence[Tensor]:
        with torch.no_grad():
            return self._programs[program](*map(self.to_device, inputs))

    def to_device(self, array: np.ndarray | Tensor) -> Tensor:
        return array if isinstance(array, Tensor) else self._stack_on_device([array])[0]

    def to_host(self, array: Tensor) -> np.ndarray:
        dtype = torch.float32 if array.is_floating_point() else array.dtype
        host = torch.empty(array.shape, dtype=dtype, pin_memory=self._is_cuda)
        return host.copy_(array).numpy()

    def load_frames(self, frames: Sequence[Frame]) -> FrameBatch:
        all_planes = [frame.planes for frame in frames]
        if all(hasattr(planes, "uv") for planes in all_planes):
            # NVDEC's frames are on the device already. PyAV refuses DLPack's `stream` argument.
            luma = torch.stack([from_dlpack(each.y.__dlpack__()) for each in all_planes])
            chroma = torch.stack([from_dlpack(each.uv.__dlpack__()) for each in all_planes])
            chroma = chroma.permute(0, 3, 1, 2)
        elif all(hasattr(planes, "u") for planes in all_planes):
            luma = self._stack_on_device([each.y for each in all_planes])
            chroma = self._stack_on_device([p for each in all_planes for p in (each.u, each.v)])
            chroma = torch.unflatten(chroma, 0, (-1, 2))
        else:
            images = self._stack_on_device([frame.to_rgb(frame.shape) for frame in frames])
            matrices = torch.eye(3, 4, device=self._device).expand(len(frames), 3, 4)
            return FrameBatch([images.permute(0, 3, 1, 2)], matrices)
        matrices = self._stack_on_device([each.yuv_to_rgb for each in all_planes])
        return FrameBatch([luma[:, None], chroma], matrices)

    def crop_frames(self, frame_batch: FrameBatch, rois: Sequence[Box], size: int) -> Tensor:
        edges = self._to_pixels(rois, frame_batch.planes[0].shape[2:])
        crops = [
            crop_planes(planes.to(self._dtype), edges / subsampling, size)
            for subsampling, planes in enumerate(frame_batch.planes, 1)
        ]
        matrices = frame_batch.matrices.to(self._dtype)
        rgb = torch.baddbmm(matrices[..., 3:], matrices[..., :3], torch.cat(crops, 1).flatten(2))
        return rgb.clamp(0, 255).mT.reshape(-1, size, size, 3).contiguous()

    def paste_masks(self, objects: Sequence[RoiLogits], shape: tuple[int, int]) -> PastedMasks:
        on_device = [(self._to_pixels(rois, shape), logits) for _, rois, logits in objects]
        packed, extents = map(self.to_host, paste_objects(on_device, shape))
        labels = np.zeros((len(packed), *shape), np.uint8)
        for index, position in np.argwhere(extents[..., 0]).tolist():
            *_, top, _, height = extents[index, position]
            rows = slice(top, top + height)
            bits = np.unpackbits(packed[index, position, rows], 1, count=shape[1])
            labels[index, rows] |= bits * np.uint8(objects[position].label)
        return PastedMasks(labels, extents)

    def _to_pixels(self, rois: Sequence[Box], shape: Sequence[int]) -> Tensor:
        return self.to_device(np.float32(np.array(rois) * np.tile(shape[::-1], 2)))

    def _stack_on_device(self, arrays: Sequence[np.ndarray]) -> Tensor:
        """Stack host arrays through one pinned buffer and one asynchronous copy."""
        dtype = getattr(torch, arrays[0].dtype.name)
        host = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=self._is_cuda)
        np.stack(arrays, out=host.numpy())
        return host.to(self._device, non_blocking=True)
