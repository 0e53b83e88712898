"""`cvat`: CVAT's "Segmentation mask 1.1"."""

from pathlib import Path
from zipfile import ZipFile

import cv2
import numpy as np

from primacut_core.schemas.manifest import FrameEntry
from primacut_core.schemas.options import check_cvat_class_names
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.cvat_frames import CvatFrameTransform, format_cvat_frame_name
from primacut_worker.exporters.instances import LabelMap
from primacut_worker.png import PALETTE, encode_mask


def write_cvat(context: ExportContext, path: Path) -> None:
    label_map, transform = LabelMap(context), CvatFrameTransform(context)
    check_cvat_class_names(label_map.class_names)
    class_id_lut = np.zeros(256, np.uint8)
    class_id_lut[label_map.labels] = [label_map.get_class_id(label) for label in label_map.labels]

    def encode_frame(_: FrameEntry, labels: np.ndarray) -> tuple[bytes, bytes]:
        labels = transform.apply(labels)
        class_ids = cv2.LUT(labels, class_id_lut)
        return encode_mask(class_ids, palette=True), encode_mask(labels, palette=True)

    with ZipFile(path, "w") as archive:
        for entry, (class_png, object_png) in context.map_masks(encode_frame):
            name = format_cvat_frame_name(entry)
            archive.writestr(f"SegmentationClass/{name}.png", class_png)
            archive.writestr(f"SegmentationObject/{name}.png", object_png)
        with archive.open("ImageSets/Segmentation/default.txt", "w") as member:
            for entry in context.read_entries():
                member.write(f"{format_cvat_frame_name(entry)}\n".encode())
        rows = [
            f"{name}:{','.join(map(str, PALETTE[class_id]))}::\n"
            for class_id, name in enumerate(["background", *label_map.class_names])
        ]
        archive.writestr("labelmap.txt", "".join(["# label:color_rgb:parts:actions\n", *rows]))
