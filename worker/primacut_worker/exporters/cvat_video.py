"""`cvat-video`: "CVAT for video 1.1", with one mask track for each object in each shot.

Two importers constrain the layout:

- CVAT keeps only the first mask of a `<track>` element. So each mask gets an element of its own,
  as in CVAT's exports, and the elements of one object share their `id`. CVAT discards that `id`,
  so the masks repeat it in the attribute `object_id`.
- Datumaro takes a mask's frame size from an enclosing `<image>`, and crashes without one. So one
  `<image>` encloses the tracks. It then demands that image's file, unless the last element that
  it saw is of another subset. CVAT ignores an `<image>` that has no shapes of its own.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import quoteattr

import numpy as np

from primacut_core.schemas.manifest import FrameEntry
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.cvat_frames import CvatFrameTransform, format_cvat_frame_name
from primacut_worker.exporters.instances import (
    DESCRIPTION,
    LabelMap,
    compute_run_lengths,
    find_instances,
)

OBJECT_ID_ATTRIBUTE = "object_id"
TracksById = dict[int, Element]


def write_cvat_video(context: ExportContext, path: Path) -> None:
    label_map, transform = LabelMap(context), CvatFrameTransform(context)
    height, width = transform.shape
    first_entry = next(context.read_entries())
    image_attributes = (
        f'id="{first_entry.index}" name={quoteattr(format_cvat_frame_name(first_entry))} '
        f'width="{width}" height="{height}"'
    )
    meta = _build_meta(context, label_map, transform)
    indent(meta)
    with path.open("w", encoding="utf-8") as stream:
        stream.write('<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n')
        stream.write(f"<version>1.1</version>\n{tostring(meta, 'unicode')}\n")
        stream.write(f"<image {image_attributes}>\n")
        for track in _build_tracks(context, label_map, transform):
            stream.write(tostring(track, "unicode") + "\n")
        stream.write(f'<image {image_attributes} subset="unused"/>\n</image>\n</annotations>\n')


def _build_meta(
    context: ExportContext, label_map: LabelMap, transform: CvatFrameTransform
) -> Element:
    shots = context.manifest.shots
    first_frame, last_frame = shots[0].first_frame, shots[-1].last_frame
    height, width = transform.shape
    meta = Element("meta")
    task = _add_element(
        meta,
        "task",
        name=DESCRIPTION,
        size=last_frame - first_frame + 1,
        mode="interpolation",
        start_frame=first_frame,
        stop_frame=last_frame,
    )
    labels = _add_element(task, "labels")
    for class_name in label_map.class_names:
        label = _add_element(labels, "label", name=class_name, type="any")
        attributes = _add_element(label, "attributes")
        _add_element(
            attributes, "attribute", name=OBJECT_ID_ATTRIBUTE, mutable=False, input_type="text"
        )
    _add_element(task, "original_size", width=width, height=height)
    return meta


def _add_element(parent: Element, tag: str, **children: object) -> Element:
    element = SubElement(parent, tag)
    for child_tag, value in children.items():
        SubElement(element, child_tag).text = str(value)
    return element


def _build_tracks(
    context: ExportContext, label_map: LabelMap, transform: CvatFrameTransform
) -> Iterator[Element]:
    """Yield one `<track>` for each object in each frame, in frame order."""

    def build_frame_tracks(entry: FrameEntry, labels: np.ndarray) -> TracksById:
        tracks = {}
        for instance in find_instances(transform.apply(labels)):
            track_id = label_map.get_track_id(entry.index, instance.label)
            # Datumaro reads `label` and `group_id` from the mask when it is inside an `<image>`.
            identity = {
                "label": label_map.get_class_name(instance.label),
                "group_id": str(track_id),
            }
            left, top, width, height = map(str, instance.box)
            track = tracks[track_id] = Element("track", identity, id=str(track_id), source="auto")
            mask = SubElement(
                track,
                "mask",
                identity,
                frame=str(entry.index),
                keyframe="1",
                outside="0",
                occluded="0",
                z_order="0",
                left=left,
                top=top,
                width=width,
                height=height,
                rle=", ".join(map(str, compute_run_lengths(instance.mask.ravel()).tolist())),
            )
            SubElement(mask, "attribute", name=OBJECT_ID_ATTRIBUTE).text = str(track_id)
        return tracks

    frames = (tracks for _, tracks in context.map_masks(build_frame_tracks))
    for tracks, next_tracks in pairwise(chain(frames, [None])):
        for track_id, track in (tracks or {}).items():
            if next_tracks is not None and track_id not in next_tracks:
                # The format ends a track with a copy of its last shape, marked `outside`.
                mask = track[0]
                next_frame = str(int(mask.attrib["frame"]) + 1)
                SubElement(track, "mask", mask.attrib, frame=next_frame, outside="1").extend(mask)
            yield track
