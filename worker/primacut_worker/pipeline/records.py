"""Conversion of a method's result for one frame to its PNG and its manifest entry."""

from collections.abc import Iterable

from primacut_core.schemas.manifest import FrameEntry, ObjectEntry, decode_mask
from primacut_models.methods.base import FrameResult, ObjectResult
from primacut_worker.pipeline.artifacts import MaskRecord
from primacut_worker.pipeline.postprocessing import Postprocessing, replace_labels
from primacut_worker.png import encode_mask


def build_mask_record(
    result: FrameResult,
    postprocessing: Postprocessing,
    *,
    frame_index: int,
    time_seconds: float,
    source_name: str | None,
    is_corrupt: bool,
    palette: bool,
) -> MaskRecord:
    found_labels = tuple(item.label for item in result.objects)
    result = postprocessing.apply(result)

    def round_area(pixel_count: int) -> float:
        return float(f"{pixel_count / result.labels.size:.6g}")

    def round_confidence(confidence: float) -> float:
        return 0.0 if is_corrupt else round(float(confidence), 4)

    objects = [
        ObjectEntry(
            label=item.label,
            area=round_area(item.pixel_count),
            box=item.box,
            confidence=round_confidence(item.confidence),
        )
        for item in result.objects
    ]
    entry = FrameEntry(
        index=frame_index,
        time_seconds=round(time_seconds, 6),
        area=round_area(sum(item.pixel_count for item in result.objects)),
        box=_compute_union_box(objects) if objects else None,
        confidence=round_confidence(result.confidence),
        objects=objects,
        source_name=source_name,
    )
    return MaskRecord(
        entry=entry,
        png=encode_mask(result.labels, palette=palette),
        found_labels=found_labels,
        lost_labels=result.lost_labels,
        is_corrupt=is_corrupt,
    )


def rebuild_mask_record(
    record: MaskRecord, postprocessing: Postprocessing, *, palette: bool
) -> MaskRecord:
    """Apply `postprocessing` to a parent job's record, and encode it again."""
    entry, labels = record.entry, decode_mask(record.png)
    objects = tuple(ObjectResult(o.label, 0, o.box, o.confidence) for o in entry.objects or ())
    result = FrameResult(0, labels, entry.confidence, objects, record.lost_labels)
    rebuilt = build_mask_record(
        replace_labels(result, labels),  # Entries do not hold exact pixel counts.
        postprocessing,
        frame_index=entry.index,
        time_seconds=entry.time_seconds,
        source_name=entry.source_name,
        is_corrupt=record.is_corrupt,
        palette=palette,
    )
    return rebuilt.model_copy(update={"found_labels": record.found_labels})


def _compute_union_box(objects: Iterable[ObjectEntry]) -> tuple[int, int, int, int]:
    corners = [(x, y, x + width, y + height) for x, y, width, height in (o.box for o in objects)]
    lefts, tops, rights, bottoms = zip(*corners, strict=True)
    return min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)
