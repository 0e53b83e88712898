"""Each annotation format, opened by the tool that it is meant for."""

import json
import zlib
from dataclasses import replace
from xml.etree import ElementTree
from zipfile import ZipFile

import av
import numpy as np
import pytest
from PIL import Image

from primacut_core.errors import PrimacutError, VideoError
from primacut_core.video.display import Crop
from primacut_worker.exporters import ytvis
from tests.support.exports import (
    build_context,
    get_object_confidence,
    open_source,
    read_png_archive,
    run_export,
    write_source,
)
from tests.support.programs import run_consumer

PRELUDE = """
import json, sys, zlib, numpy as np
def compute_crc(mask): return zlib.crc32(np.ascontiguousarray(mask, np.uint8))
"""
SHAPE = 48, 64
FIRST_INDEX, SECOND_SHOT_INDEX = 2, 6
CLASS_NAMES = ["horse", 'rider <é> & "hat"', "horse"]
LOSSLESS = {"codec": "png", "pixel_format": "rgb24"}


def render_labels(index):
    """Label 1 has a hole, label 2 touches two corners and leaves, label 3 is one pixel."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[10:30, 5 + index : 25 + index] = 1
    labels[15:20, 12:18] = 0
    if index != 3:
        labels[:3, :4] = labels[-5:, -2:] = 2
    labels[40, index] = 3
    return labels * (index != 7)


MASKS = {index: render_labels(index) for index in range(FIRST_INDEX, 8)}
INSTANCES = [
    (index, int(label), int(label) + 3 * (index >= SECOND_SHOT_INDEX), mask == label)
    for index, mask in MASKS.items()
    for label in np.unique(mask[mask > 0])
]
# Frame index, track id, class name and the mask's checksum.
EXPECTED = sorted(
    [index, track_id, CLASS_NAMES[label - 1], zlib.crc32(mask.view(np.uint8))]
    for index, label, track_id, mask in INSTANCES
)


@pytest.fixture
def context(tmp_path):
    source = write_source(tmp_path / "my clip.mp4", np.zeros((8, *SHAPE, 3), np.uint8))
    return build_context(
        source,
        list(MASKS.values()),
        first_index=FIRST_INDEX,
        shot_starts=[SECOND_SHOT_INDEX],
        objects=3,
        class_name=CLASS_NAMES,
    )


def read_json(context, format_name, **overrides):
    return json.loads(run_export(context, format_name, **overrides).read_text())


def import_like_cvat(path, shape):
    """Return frame, object id, class and mask of the first shape of each track, as CVAT does."""
    shapes = []
    for track in ElementTree.parse(path).iter("track"):
        element = track[0]
        left, top, width, height = (int(element.get(k)) for k in ("left", "top", "width", "height"))
        runs = [int(run) for run in element.get("rle").split(",")]
        mask = np.zeros(shape, np.uint8)
        pixels = np.repeat(np.arange(len(runs)) % 2, runs)
        mask[top : top + height, left : left + width] = pixels.reshape(height, width)
        object_id = int(element.find("attribute[@name='object_id']").text)
        shapes.append([int(element.get("frame")), object_id, track.get("label"), mask])
    return shapes


def test_coco_in_pycocotools_names_the_source_frames(context, tmp_path):
    program = """
from pycocotools import coco, mask
from PIL import Image
dataset, rows = coco.COCO(sys.argv[1]), []
for image in dataset.imgs.values():
    size = Image.open(f"{sys.argv[2]}/{image['file_name']}").size
    assert size == (image["width"], image["height"])
for annotation in dataset.anns.values():
    pixels, rle = dataset.annToMask(annotation), annotation["segmentation"]
    assert annotation["area"] == pixels.sum() and annotation["iscrowd"] == 0
    assert annotation["bbox"] == mask.toBbox(rle).tolist()
    assert rle["counts"] == mask.encode(pixels)["counts"].decode()
    rows.append([dataset.imgs[annotation["image_id"]]["frame_id"], annotation["track_id"],
        dataset.cats[annotation["category_id"]]["name"], compute_crc(pixels)])
print(json.dumps([len(dataset.imgs), len(dataset.cats), rows]))"""
    ZipFile(run_export(context, "source-frames")).extractall(tmp_path / "images")
    result = run_consumer(PRELUDE + program, run_export(context, "coco"), tmp_path / "images")
    assert result == [len(MASKS), 2, EXPECTED]


def test_coco_score_is_each_objects_confidence(context):
    scores = [annotation["score"] for annotation in read_json(context, "coco")["annotations"]]
    assert scores == [get_object_confidence(label) for _, label, _, _ in INSTANCES]


def test_version_1_manifest_exports_with_frame_confidence(context):
    expected_ytvis = read_json(context, "ytvis", class_name="object")
    manifest = json.loads(context.manifest_path.read_text())
    del manifest["warnings"], manifest["options"]["class_name"]
    for entry in manifest["frames"]:
        del entry["objects"]
    context.manifest_path.write_text(json.dumps(manifest | {"format_version": 1}))
    coco = read_json(context, "coco")
    assert [annotation["score"] for annotation in coco["annotations"]] == [0.5] * len(INSTANCES)
    assert coco["categories"] == [{"id": 1, "name": "object", "supercategory": "object"}]
    assert read_json(context, "ytvis") == expected_ytvis


def test_track_ids_are_unique_with_prompted_labels_above_objects(tmp_path):
    source = write_source(tmp_path / "source.mp4", np.zeros((2, *SHAPE, 3), np.uint8))
    prompts = [{"label": label, "points": [[1, 1]]} for label in (1, 2, 3)]
    context = build_context(source, [MASKS[2]] * 2, shot_starts=[1], prompts=prompts)
    annotations = read_json(context, "coco")["annotations"]
    assert [annotation["track_id"] for annotation in annotations] == [1, 2, 3, 4, 5, 6]


def test_ytvis_in_pycocotools(context):
    program = """
from pycocotools import mask
dataset = json.load(open(sys.argv[1]))
[video], names = dataset["videos"], {item["id"]: item["name"] for item in dataset["categories"]}
assert all(len(track[name]) == video["length"] for track in dataset["annotations"]
    for name in ("segmentations", "areas", "bboxes"))
print(json.dumps(sorted(
    [int(file_name[:6]), track["id"], names[track["category_id"]], compute_crc(mask.decode(rle))]
    for track in dataset["annotations"]
    for file_name, rle in zip(video["file_names"], track["segmentations"], strict=True) if rle)))"""
    assert run_consumer(PRELUDE + program, run_export(context, "ytvis")) == EXPECTED


def test_ytvis_is_refused_past_its_limit_before_reading_masks(context, monkeypatch):
    monkeypatch.setattr(ytvis, "MAX_TRACK_FRAME_COUNT", 36)
    assert len(read_json(context, "ytvis")["annotations"]) == 6
    monkeypatch.setattr(ytvis, "MAX_TRACK_FRAME_COUNT", 35)
    with pytest.raises(VideoError, match="6 tracks times 6 frames") as error:
        run_export(context, "ytvis", read_mask=None)
    assert error.value.code == "export_too_large"


def test_cvat_formats_in_datumaro(context, tmp_path):
    program = """
import datumaro
def read_rows(path, format_name, get_id):
    dataset = datumaro.Dataset.import_from(path, format_name)
    names = dataset.categories()[datumaro.AnnotationType.label]
    return sorted(
        [int(item.id.removeprefix("frame_")), get_id(mask), names[mask.label].name,
            compute_crc(mask.image)]
        for item in dataset for mask in item.annotations
        if names[mask.label].name != "background" and not mask.attributes.get("outside"))
print(json.dumps([
    read_rows(sys.argv[1], "voc_segmentation", lambda mask: int(mask.group)),
    read_rows(sys.argv[2], "cvat", lambda mask: mask.attributes["track_id"])]))"""
    ZipFile(run_export(context, "cvat")).extractall(tmp_path / "cvat")
    masks, tracks = run_consumer(
        PRELUDE + program, tmp_path / "cvat", run_export(context, "cvat-video")
    )
    assert tracks == EXPECTED
    assert masks == [[index, (track_id - 1) % 3 + 1, *rest] for index, track_id, *rest in EXPECTED]


def test_cvat_video_loses_no_mask_or_identity_in_cvats_importer(context):
    path = run_export(context, "cvat-video")
    shapes = import_like_cvat(path, SHAPE)
    assert [[*fields, zlib.crc32(mask)] for *fields, mask in shapes] == EXPECTED
    ends = ElementTree.parse(path).iterfind(".//mask[@outside='1']")
    assert [(int(end.get("frame")), int(end.get("group_id"))) for end in ends] == [
        (3, 2),
        *((6, track_id) for track_id in (1, 2, 3)),
        *((7, track_id) for track_id in (4, 5, 6)),
    ]


@pytest.mark.parametrize("pixel_aspect_ratio", [1, 2])
@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_cvat_formats_fit_the_frames_that_cvat_shows(
    tmp_path, rotation, is_mirrored, pixel_aspect_ratio
):
    def configure(stream):
        stream.set_display_rotation(rotation, hflip=is_mirrored)
        stream.cctx.sample_aspect_ratio = pixel_aspect_ratio

    image = np.repeat((MASKS[2] > 0)[..., None] * np.uint8(255), 3, axis=2)
    source = write_source(tmp_path / "source.mov", [image], configure=configure, **LOSSLESS)
    display_image = next(build_context(source).read_frames()).to_rgb()
    context = build_context(source, [(display_image[..., 0] > 127).view(np.uint8)])
    # CVAT decodes with PyAV, and applies nothing but the frame's rotation.
    with av.open(source) as container:
        frame = next(container.decode(video=0))
    expected = np.rot90(frame.to_ndarray()[..., 0] > 127, frame.rotation // 90)

    [(*_, mask)] = import_like_cvat(run_export(context, "cvat-video"), expected.shape)
    assert np.array_equal(mask, expected)
    with ZipFile(run_export(context, "cvat")) as archive:
        mask = Image.open(archive.open("SegmentationObject/frame_000000.png"))
        assert np.array_equal(mask, expected)


def test_cvat_and_version_1_masks_ignore_container_cropping(tmp_path):
    mask = (MASKS[2] == 1).view(np.uint8)
    image = np.dstack([mask * 255] * 3)
    path = write_source(tmp_path / "source.mov", [image], **LOSSLESS)
    source = open_source(path)
    source.display = replace(source.display, crop=Crop(6, 0, 4, 2), shape=(42, 58))
    context = build_context(path, [mask[6:, 4:-2].copy()], source=source)
    [(*_, cvat_mask)] = import_like_cvat(run_export(context, "cvat-video"), SHAPE)
    assert np.array_equal(cvat_mask, mask)

    context = build_context(path, [mask], source=source)
    manifest = json.loads(context.manifest_path.read_text())
    context.manifest_path.write_text(json.dumps(manifest | {"format_version": 1}))
    [frame] = read_png_archive(run_export(context, "source-frames")).values()
    assert np.array_equal(frame, image)


def test_cvat_refuses_class_name_that_labelmap_cannot_hold(context):
    with pytest.raises(PrimacutError, match="'a:b'"):
        run_export(context, "cvat", class_name="a:b")


def test_davis_in_vos_benchmark(context, tmp_path):
    program = """
from vos_benchmark.benchmark import benchmark
scores = benchmark([sys.argv[1]], [sys.argv[2]], num_processes=1, verbose=False,
    skip_first_and_last=False)
print(json.dumps(list(scores[3][0]["my clip"][0].values())))"""
    ZipFile(run_export(context, "davis")).extractall(tmp_path / "predicted")
    (tmp_path / "ground_truth/my clip").mkdir(parents=True)
    for index, mask in MASKS.items():
        Image.fromarray(mask).save(tmp_path / f"ground_truth/my clip/{index:05d}.png")
    scores = run_consumer(PRELUDE + program, tmp_path / "ground_truth", tmp_path / "predicted")
    assert scores == [100] * 3


def test_davis_refuses_label_above_20(tmp_path):
    source = write_source(tmp_path / "source.mp4", np.zeros((1, *SHAPE, 3), np.uint8))
    context = build_context(source, [np.full(SHAPE, 20, np.uint8)], objects=32)
    assert read_png_archive(run_export(context, "davis"))["source/00000.png"].max() == 20
    context = build_context(source, [np.full(SHAPE, 21, np.uint8)], objects=32)
    with pytest.raises(VideoError, match="label 21") as error:
        run_export(context, "davis")
    assert error.value.code == "too_many_labels"


def test_image_sequence_keeps_its_file_names(tmp_path):
    (tmp_path / "v1.2").mkdir()
    for name in ["é 2.JPG", "é 10.png"]:
        Image.new("RGB", (64, 48)).save(tmp_path / "v1.2" / name)
    context = build_context(tmp_path / "v1.2", [MASKS[2]] * 2, objects=3)
    assert ZipFile(run_export(context, "davis")).namelist() == ["v1.2/é 2.png", "v1.2/é 10.png"]
    stems = ZipFile(run_export(context, "cvat")).read("ImageSets/Segmentation/default.txt")
    assert stems.decode() == "é 2\né 10\n"
    assert read_json(context, "coco")["images"][0]["file_name"] == "é 2.JPG"
    assert read_json(context, "ytvis")["videos"][0]["file_names"] == ["é 2.JPG", "é 10.png"]
