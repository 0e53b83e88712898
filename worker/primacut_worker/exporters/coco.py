"""`coco`: instance annotations with compressed RLE."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.file_names import format_image_name
from primacut_worker.exporters.instances import (
    DESCRIPTION,
    LabelMap,
    encode_coco_instance,
    find_instances,
    get_confidence,
)
from primacut_worker.exporters.json_stream import open_object, write_array


def write_coco(context: ExportContext, path: Path) -> None:
    label_map = LabelMap(context)

    def annotate_frame(entry: FrameEntry, labels: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "category_id": label_map.get_class_id(instance.label),
                "iscrowd": 0,
                "image_id": entry.index + 1,
                "score": get_confidence(entry, instance.label),
                "track_id": label_map.get_track_id(entry.index, instance.label),
                **encode_coco_instance(instance, labels.shape),
            }
            for instance in find_instances(labels)
        ]

    images = (
        {
            "id": entry.index + 1,
            "file_name": format_image_name(entry),
            "frame_id": entry.index,
            "width": context.manifest.width,
            "height": context.manifest.height,
        }
        for entry in context.read_entries()
    )
    instances = chain.from_iterable(result for _, result in context.map_masks(annotate_frame))
    annotations = ({"id": number, **fields} for number, fields in enumerate(instances, 1))
    header = {
        "info": {"description": DESCRIPTION},
        "licenses": [],
        "categories": label_map.list_coco_categories(),
    }
    with path.open("w") as stream, open_object(stream, header):
        write_array(stream, "images", map(json.dumps, images))
        write_array(stream, "annotations", map(json.dumps, annotations))
