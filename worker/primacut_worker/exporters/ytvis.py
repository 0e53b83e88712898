"""`ytvis`: YouTube-VIS annotations, one track for each object in each shot."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np

from primacut_core.errors import VideoError
from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.file_names import format_image_name
from primacut_worker.exporters.instances import (
    DESCRIPTION,
    LabelMap,
    encode_coco_instance,
    find_instances,
)
from primacut_worker.exporters.json_stream import open_array, open_object, write_array

# The format gives every track an element for every frame of the video, so its size is quadratic
# in the length of an edited video. At this limit the nulls take 360 MB.
MAX_TRACK_FRAME_COUNT = 20_000_000
COCO_FIELDS = {"segmentations": "segmentation", "areas": "area", "bboxes": "bbox"}


def write_ytvis(context: ExportContext, path: Path) -> None:
    label_map = LabelMap(context)
    frame_count = _count_frames_within_limit(context, label_map)
    size = {"width": context.manifest.width, "height": context.manifest.height}
    header = {"info": {"description": DESCRIPTION}, "categories": label_map.list_coco_categories()}
    # Masks arrive by frame and are written by track, so they are sorted in a database on disk.
    with (
        TemporaryDirectory(dir=path.parent) as directory,
        closing(sqlite3.connect(Path(directory, "instances.db"))) as database,
        path.open("w") as stream,
        open_object(stream, header),
    ):
        class_ids = _store_instances(context, label_map, database)
        video = {"id": 1, "length": frame_count, **size}
        with open_array(stream, "videos"), open_object(stream, video):
            file_names = map(format_image_name, context.read_entries())
            write_array(stream, "file_names", map(json.dumps, file_names))
        with open_array(stream, "annotations"):
            for position, (track_id, class_id) in enumerate(sorted(class_ids.items())):
                context.on_progress()
                stream.write(", " if position else "")
                track = {"id": track_id, "video_id": 1, "category_id": class_id, "iscrowd": 0}
                with open_object(stream, track | {"length": 1} | size):
                    _write_track_arrays(stream, database, track_id, frame_count)


def _count_frames_within_limit(context: ExportContext, label_map: LabelMap) -> int:
    """Return the frame count. Raises `VideoError` past the limit, before any mask is read."""
    frame_count, track_ids = 0, set[int]()
    for entry in context.read_entries():
        frame_count += 1
        if entry.box is not None:
            # Manifest version 1 does not list the objects, so any label may be present.
            labels = [item.label for item in entry.objects or ()] or label_map.labels
            track_ids.update(label_map.get_track_id(entry.index, label) for label in labels)
    if len(track_ids) * frame_count > MAX_TRACK_FRAME_COUNT:
        raise VideoError(
            "export_too_large",
            f"format ytvis stores every track at every frame: {len(track_ids):,} tracks times "
            f"{frame_count:,} frames exceeds the limit of {MAX_TRACK_FRAME_COUNT:,}; use format "
            "coco, or a shorter range from start to end",
        )
    return frame_count


def _store_instances(
    context: ExportContext, label_map: LabelMap, database: sqlite3.Connection
) -> dict[int, int]:
    """Fill the table `elements`, and return each track's class id by its track id."""

    def encode_frame(_: FrameEntry, labels: np.ndarray) -> dict[int, dict[str, object]]:
        return {
            instance.label: encode_coco_instance(instance, labels.shape)
            for instance in find_instances(labels)
        }

    database.execute(
        "CREATE TABLE elements "
        "(track_id, array_name, position, json, PRIMARY KEY (track_id, array_name, position))"
    )
    class_ids = {}
    for position, (entry, instances) in enumerate(context.map_masks(encode_frame)):
        for label, fields in instances.items():
            track_id = label_map.get_track_id(entry.index, label)
            class_ids[track_id] = label_map.get_class_id(label)
            for array_name, field in COCO_FIELDS.items():
                row = track_id, array_name, position, json.dumps(fields[field])
                database.execute("INSERT INTO elements VALUES (?, ?, ?, ?)", row)
    return class_ids


def _write_track_arrays(
    stream: IO[str], database: sqlite3.Connection, track_id: int, frame_count: int
) -> None:
    query = (
        "SELECT position, json FROM elements "
        "WHERE track_id = ? AND array_name = ? ORDER BY position"
    )
    for array_name in COCO_FIELDS:
        rows = database.execute(query, (track_id, array_name))
        write_array(stream, array_name, _fill_with_nulls(rows, frame_count))


def _fill_with_nulls(rows: Iterator[tuple[int, str]], length: int) -> Iterator[str]:
    next_position = 0
    for position, element in rows:
        yield from repeat("null", position - next_position)
        yield element
        next_position = position + 1
    yield from repeat("null", length - next_position)
