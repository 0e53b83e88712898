"""Frame-to-frame tracking of one object, with a memory of fixed size."""

from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from primacut_models.methods.sam2.artifacts import PromptMemory, select_nearest_memories
from primacut_models.methods.sam2.config import Sam2Config
from primacut_models.methods.sam2.network import DecoderOutput, ImageFeatures, Sam2Network
from primacut_models.methods.sam2.roi import Roi
from primacut_models.ops.components import remove_specks

# With the prompted frame's, these make the 16 object pointers of the published model.
RECENT_POINTER_COUNT = 15


class FrameEncoder:
    """One frame. The objects that are tracked in the full frame share its features."""

    def __init__(
        self, network: Sam2Network, image: np.ndarray, index: int, input_size: int
    ) -> None:
        self.image, self.index = image, index
        self.full_frame = Roi.from_shape(image.shape)
        self._network, self._input_size = network, input_size

    def encode_roi(self, roi: Roi) -> ImageFeatures:
        if roi == self.full_frame:
            return self._full_frame_features
        return self._network.encode_image(roi.crop(self.image), self._input_size)

    @cached_property
    def _full_frame_features(self) -> ImageFeatures:
        return self._network.encode_image(self.image, self._input_size)


class ObjectPrediction(NamedTuple):
    mask: np.ndarray
    """(height, width) bool, at display size."""
    confidence: float
    """The estimated IoU; for an empty mask, the probability that the object is not visible."""
    roi: Roi
    logits: np.ndarray
    """(roi.height, roi.width); they decide between objects that overlap."""


class _Attempt(NamedTuple):
    prediction: ObjectPrediction
    features: ImageFeatures
    output: DecoderOutput


class ObjectTracker:
    """Pass it consecutive frames, in either direction."""

    def __init__(
        self, network: Sam2Network, config: Sam2Config, prompt_memories: Iterable[PromptMemory] = ()
    ) -> None:
        self.prompt_memories = list(prompt_memories)
        self._network, self._config = network, config
        # The most recent frame is first.
        self._memories: deque[np.ndarray] = deque(maxlen=config.recent_memory_count)
        self._object_pointers: deque[np.ndarray] = deque(maxlen=RECENT_POINTER_COUNT)
        self._box: Roi | None = None

    def add_prompt(self, frame: FrameEncoder, mask: np.ndarray) -> None:
        """Restart from a prompted `mask`, and keep it as a reference unless it is empty."""
        box = Roi.from_mask(mask)
        self.restart(box)
        if not box.area:
            return
        memory, pointer = self._network.encode_mask(frame.encode_roi(frame.full_frame), mask)
        roi, roi_memory = self._select_roi(frame, box), None
        if roi != frame.full_frame:
            roi_memory, pointer = self._network.encode_mask(frame.encode_roi(roi), roi.crop(mask))
        self.prompt_memories.append(
            PromptMemory(
                frame_index=frame.index,
                box=box,
                full_frame_memory=memory.astype(np.float16),
                roi_memory=None if roi_memory is None else roi_memory.astype(np.float16),
                object_pointer=pointer,
            )
        )

    def restart(self, box: Roi) -> None:
        """Forget the recent frames, which a prompt with this `box` may contradict."""
        self._memories.clear()
        self._object_pointers.clear()
        self._box = box if box.area else None

    def add_mask(self, frame: FrameEncoder, mask: np.ndarray) -> None:
        """Take a known `mask` as this frame's prediction."""
        self._update_box(mask)
        roi = self._select_roi(frame, self._box)
        self._append_memory(*self._network.encode_mask(frame.encode_roi(roi), roi.crop(mask)))

    def predict_mask(self, frame: FrameEncoder) -> ObjectPrediction:
        """Segment the object in the next frame, and add the result to the memory."""
        if not self.prompt_memories:
            empty = np.zeros(frame.image.shape[:2], bool)
            return ObjectPrediction(empty, 0.0, frame.full_frame, empty)
        roi = self._select_roi(frame, self._box)
        attempt = self._predict_in_roi(frame, roi)
        if roi != frame.full_frame and not attempt.prediction.mask.any():
            search = self._predict_in_roi(frame, frame.full_frame)
            if search.prediction.mask.any():
                attempt = search
        elif roi.truncates_mask(attempt.prediction.mask):
            self._update_box(attempt.prediction.mask)
            attempt = self._predict_in_roi(frame, self._select_roi(frame, self._box))
        self._update_box(attempt.prediction.mask)
        memory = self._network.encode_prediction(attempt.features, attempt.output)
        self._append_memory(memory, attempt.output.object_pointers[0])
        return attempt.prediction

    def _predict_in_roi(self, frame: FrameEncoder, roi: Roi) -> _Attempt:
        memories, pointers = self._gather_memories(frame.index, is_roi=roi != frame.full_frame)
        features = frame.encode_roi(roi)
        output = self._network.decode_from_memory(features, memories, pointers)
        upsampled = roi.upsample_logits(output.logits[0])
        mask = np.zeros(frame.image.shape[:2], bool)
        if output.presence > 0.5:
            roi.crop(mask)[:] = upsampled > 0
        confidence = float(output.predicted_ious[0]) if mask.any() else 1 - output.presence
        return _Attempt(ObjectPrediction(mask, confidence, roi, upsampled), features, output)

    def _gather_memories(
        self, frame_index: int, *, is_roi: bool
    ) -> tuple[list[tuple[int, np.ndarray]], list[tuple[int, np.ndarray]]]:
        """Return the memories and object pointers, each with its distance in frames."""
        memories = list(enumerate(self._memories, 1))
        pointers = list(enumerate(self._object_pointers, 1))
        count = self._config.prompt_memory_count
        for prompt in select_nearest_memories(self.prompt_memories, frame_index, count):
            # The view in which the object has about the same size.
            array = prompt.roi_memory if is_roi else None
            memories.append((0, prompt.full_frame_memory if array is None else array))
            pointers.append((abs(frame_index - prompt.frame_index), prompt.object_pointer))
        return memories, pointers

    def _append_memory(self, memory: np.ndarray, object_pointer: np.ndarray) -> None:
        self._memories.appendleft(memory)
        self._object_pointers.appendleft(object_pointer)

    def _update_box(self, mask: np.ndarray) -> None:
        """Center the box on `mask`. While `mask` is empty, the box stays where it was."""
        box = Roi.from_mask(remove_specks(mask))
        if not box.area:
            return
        previous, factor = self._box or box, self._config.roi_shrink_factor
        width = max(box.width, int(factor * previous.width))
        height = max(box.height, int(factor * previous.height))
        self._box = Roi(
            box.x + (box.width - width) // 2, box.y + (box.height - height) // 2, width, height
        )

    def _select_roi(self, frame: FrameEncoder, box: Roi | None) -> Roi:
        if box is None:
            return frame.full_frame
        config = self._config
        roi = box.add_context(frame.image.shape, config.roi_scale, config.min_roi_side_fraction)
        is_small = roi.area <= config.max_roi_area_fraction * frame.full_frame.area
        return roi if is_small else frame.full_frame
