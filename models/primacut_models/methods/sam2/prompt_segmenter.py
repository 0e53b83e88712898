"""Points and boxes on one image, to a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from primacut_models.methods.base import InferenceContext, Prompt
from primacut_models.methods.sam2.mask_editing import (
    add_region,
    is_backdrop,
    remove_distant_components,
    remove_region,
    spares_masks,
)
from primacut_models.methods.sam2.network import (
    DecoderOutput,
    ImageFeatures,
    PointType,
    load_network,
    measure_stability,
)
from primacut_models.methods.sam2.roi import Roi
from primacut_models.ops.components import Point, get_value_at, remove_specks

# Indices of SAM 2's three masks for an ambiguous point.
WHOLE, SUBPART, PART = range(3)

type TypedPoint = tuple[float, float, PointType]


@dataclass(frozen=True)
class PromptSegmenterConfig:
    # Multiples of 224 fill the backbone's attention windows with no padding.
    input_size: int = 672
    roi_input_size: int = 448
    roi_scale: float = 1.8
    min_roi_side_fraction: float = 0.12
    min_roi_magnification: float = 1.3
    """An ROI is encoded only if it raises the resolution by this factor."""
    max_cached_roi_count: int = 8
    # The WHOLE mask is taken for a group of objects if it is unstable and PART is confident.
    max_group_stability: float = 0.55
    min_member_iou: float = 0.72
    min_region_quality: float = 0.4
    """For a corrective point: a region's predicted IoU times its stability."""
    max_removed_fraction: float = 0.85
    """A negative point prefers a region that leaves some of the mask."""


class EncodedRoi(NamedTuple):
    roi: Roi
    features: ImageFeatures


@dataclass(frozen=True)
class ImageEmbedding:
    """An image and its features: 9 MB, and 4 MB for each cached ROI."""

    image: np.ndarray
    full_frame: EncodedRoi
    features_by_roi: dict[Roi, ImageFeatures] = field(default_factory=dict)


class MaskPrediction(NamedTuple):
    mask: np.ndarray
    """(height, width) bool, at the image's size."""
    confidence: float
    """SAM 2's estimate of the IoU; 1 for a mask that the caller supplied."""


class PromptSegmenter:
    """Call `embed` once for an image, then `predict_mask` for each object or each new click."""

    def __init__(
        self, context: InferenceContext, config: PromptSegmenterConfig | None = None
    ) -> None:
        self.config = config or PromptSegmenterConfig()
        self._network = load_network(context)

    def embed(self, image: np.ndarray) -> ImageEmbedding:
        """Encode `image`, (height, width, 3) uint8 RGB."""
        features = self._network.encode_image(image, self.config.input_size)
        return ImageEmbedding(image, EncodedRoi(Roi.from_shape(image.shape), features))

    def predict_mask(
        self,
        embedding: ImageEmbedding,
        prompts: Sequence[Prompt],
        existing_mask: np.ndarray | None = None,
        reserved_masks: Sequence[np.ndarray] = (),
    ) -> MaskPrediction:
        """Segment the one object that `prompts` describe; their `pts` and `label` are not read.

        A prompt's `mask` is returned as it is. Otherwise the result starts as the objects in the
        prompts' boxes, else `existing_mask`, else the whole object at the first point. Each point
        that disagrees with it then adds or removes one region. Negative points alone, with no
        `existing_mask`, give an empty mask.

        Args:
            existing_mask: Bool, at the image's size; empty for a tracked object that is lost in
                this frame. It is None for a new object, which alone may be the backdrop.
            reserved_masks: A point adds no region that takes much of one of these.
        """
        if supplied_masks := [prompt.mask for prompt in prompts if prompt.mask is not None]:
            return MaskPrediction(np.logical_or.reduce(supplied_masks), 1.0)
        points = [point for prompt in prompts for point in prompt.points]
        negative_points = [point for prompt in prompts for point in prompt.negative_points]
        boxes = [_round_box(prompt.box) for prompt in prompts if prompt.box is not None]
        if boxes:
            predictions = [
                self._segment_box(embedding, box, points, negative_points) for box in boxes
            ]
            mask = np.logical_or.reduce([prediction.mask for prediction in predictions])
            confidence = min(prediction.confidence for prediction in predictions)
        elif existing_mask is not None and existing_mask.any():
            mask, confidence = existing_mask.astype(bool), 1.0
        elif points:
            mask, confidence = self._segment_point(embedding, points[0])
            is_tracked = existing_mask is not None
            if not spares_masks(mask, reserved_masks) or (is_tracked and is_backdrop(mask)):
                mask = np.zeros_like(mask)
        else:
            return MaskPrediction(np.zeros(embedding.image.shape[:2], bool), 1.0)
        return MaskPrediction(
            self._apply_points(embedding, mask, points, negative_points, reserved_masks), confidence
        )

    def predict_whole_object(self, encoded: EncodedRoi, point: Point) -> np.ndarray:
        """Return the square logits in `encoded.roi` of the object at `point`.

        The mask with the highest predicted IoU is usually a part, such as a shirt.
        """
        logits, ious, *_ = self._decode(encoded, [(*point, PointType.POSITIVE)])
        is_unstable = measure_stability(logits[WHOLE], 1) < self.config.max_group_stability
        return logits[PART if is_unstable and ious[PART] > self.config.min_member_iou else WHOLE]

    def _decode(self, encoded: EncodedRoi, query: Sequence[TypedPoint]) -> DecoderOutput:
        """Run the mask decoder on `query`, which is in the image's pixels."""
        roi, points = encoded.roi, np.array(query, np.float32)
        points[:, :2] = (points[:, :2] - (roi.x, roi.y)) / (roi.width, roi.height)
        return self._network.decode_points(encoded.features, points)

    def _segment_point(self, embedding: ImageEmbedding, point: Point) -> MaskPrediction:
        """Find the object's extent in the full frame, then its outline from that box."""
        encoded = embedding.full_frame
        logits = self.predict_whole_object(encoded, point)
        mask = remove_specks(encoded.roi.build_mask(logits, embedding.image.shape), [point])
        mask = remove_distant_components(mask, point)
        box = Roi.from_mask(mask) if mask.any() else _round_box((*point, 1, 1))
        return self._segment_box(embedding, box, [point], [])

    def _segment_box(
        self,
        embedding: ImageEmbedding,
        box: Roi,
        points: Sequence[Point],
        negative_points: Sequence[Point],
    ) -> MaskPrediction:
        encoded = self._encode_roi(embedding, box)
        query = [
            *_build_box_query(box),
            *((x, y, PointType.POSITIVE) for x, y in points if box.contains_point(x, y)),
            *((x, y, PointType.NEGATIVE) for x, y in negative_points if box.contains_point(x, y)),
        ]
        logits, ious, *_ = self._decode(encoded, query)
        mask = encoded.roi.build_mask(logits[0], embedding.image.shape)
        return MaskPrediction(remove_specks(mask, points), float(ious[0]))

    def _apply_points(
        self,
        embedding: ImageEmbedding,
        mask: np.ndarray,
        points: Sequence[Point],
        negative_points: Sequence[Point],
        reserved_masks: Sequence[np.ndarray],
    ) -> np.ndarray:
        box, shape = Roi.from_mask(mask), embedding.image.shape
        for point in points:
            if not get_value_at(mask, point):
                encoded = self._encode_surroundings(embedding, box, point)
                regions = [
                    each
                    for each in self._propose_regions(encoded, point, shape)
                    if spares_masks(each, reserved_masks)
                    and not is_backdrop(encoded.roi.crop(each))
                ]
                mask = add_region(mask, regions, point, negative_points)
        for point in negative_points:
            if get_value_at(mask, point):
                encoded = self._encode_surroundings(embedding, box, point)
                # Segmenting the object again finds spurious background, which has no outline of its
                # own. The regions at the point serve when SAM 2 ignores the negative point.
                query = [*_build_box_query(Roi.from_mask(mask)), (*point, PointType.NEGATIVE)]
                kept = encoded.roi.build_mask(self._decode(encoded, query).logits[0], shape)
                regions = [~kept, *self._propose_regions(encoded, point, shape)]
                mask = remove_region(mask, regions, point, points, self.config.max_removed_fraction)
        return mask

    def _propose_regions(
        self, encoded: EncodedRoi, point: Point, shape: tuple[int, ...]
    ) -> list[np.ndarray]:
        """Return the masks at `point` for an image of `shape`, in order of preference.

        Reliable ones come first, from the largest. The others follow from the smallest, since
        a wrong region does harm in proportion to its size.
        """
        all_logits, ious, *_ = self._decode(encoded, [(*point, PointType.POSITIVE)])
        reliable: list[np.ndarray] = []
        unreliable: list[np.ndarray] = []
        for logits, iou in zip(all_logits, ious, strict=True):
            is_reliable = iou * measure_stability(logits, 1) >= self.config.min_region_quality
            (reliable if is_reliable else unreliable).append(encoded.roi.build_mask(logits, shape))
        return [
            *sorted(reliable, key=np.count_nonzero, reverse=True),
            *sorted(unreliable, key=np.count_nonzero),
        ]

    def _encode_surroundings(self, embedding: ImageEmbedding, box: Roi, point: Point) -> EncodedRoi:
        """Return the ROI of `box` if it holds `point`, so that the edits of one mask share it."""
        is_near = box.area > 0 and self._select_roi(embedding, box).contains_point(*point)
        return self._encode_roi(embedding, box) if is_near else embedding.full_frame

    def _select_roi(self, embedding: ImageEmbedding, box: Roi) -> Roi:
        config, full_frame = self.config, embedding.full_frame.roi
        roi = box.add_context(embedding.image.shape, config.roi_scale, config.min_roi_side_fraction)
        magnification = (
            config.roi_input_size / config.input_size * math.sqrt(full_frame.area / roi.area)
        )
        return roi if magnification >= config.min_roi_magnification else full_frame

    def _encode_roi(self, embedding: ImageEmbedding, box: Roi) -> EncodedRoi:
        roi, cached = self._select_roi(embedding, box), embedding.features_by_roi
        if roi == embedding.full_frame.roi:
            return embedding.full_frame
        if (features := cached.get(roi)) is None:
            if len(cached) >= self.config.max_cached_roi_count:
                cached.clear()
            image = roi.crop(embedding.image)
            features = cached[roi] = self._network.encode_image(image, self.config.roi_input_size)
        return EncodedRoi(roi, features)


def _build_box_query(box: Roi) -> list[TypedPoint]:
    return [
        (box.x, box.y, PointType.BOX_TOP_LEFT),
        (box.x + box.width, box.y + box.height, PointType.BOX_BOTTOM_RIGHT),
    ]


def _round_box(box: tuple[float, float, float, float]) -> Roi:
    x, y, width, height = map(round, box)
    return Roi(x, y, max(width, 1), max(height, 1))
