"""Exporting known masks, with no model, and reading exports back."""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from zipfile import ZipFile

import av
import cv2
import numpy as np
from PIL import Image

from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import FrameEntry, Manifest, Model, ObjectEntry, Shot
from primacut_core.schemas.options import parse_options
from primacut_core.settings import Settings
from primacut_core.video.opening import open_path
from primacut_worker.exporters import ExportContext, write_export
from primacut_worker.png import encode_mask


def open_source(path):
    return open_path(path, Settings())


def get_object_confidence(label):
    return 1 - label / 64


def build_context(path, masks=None, *, source=None, first_index=0, shot_starts=(), **options):
    """Pair `masks` with the frames of `path` from `first_index` on. By default all are empty."""
    source = source or open_source(path)
    timestamps = [frame.pts for frame in source.read_frames()][first_index:]
    seek_point = source.build_index().find_seek_point(timestamps[0])
    if masks is None:
        masks = [np.zeros((source.info.height, source.info.width), np.uint8)] * len(timestamps)
    entries = [
        FrameEntry(
            index=index,
            time_seconds=round(float((pts - source.first_pts) * source.time_base), 6),
            area=np.count_nonzero(mask) / mask.size,
            box=cv2.boundingRect(mask) if mask.any() else None,
            confidence=0.5,
            objects=[_describe_object(mask, label) for label in np.unique(mask[mask > 0])],
            source_name=source.get_frame_name(pts),
        )
        for index, (pts, mask) in enumerate(zip(timestamps, masks, strict=False), first_index)
    ]
    starts = [first_index, *shot_starts]
    stops = [*shot_starts, first_index + len(entries)]
    manifest = Manifest(
        source=source.info.name,
        options=parse_options(options),
        model=Model(name="test", hash=""),
        width=masks[0].shape[1],
        height=masks[0].shape[0],
        shots=[Shot(first_frame=a, last_frame=b - 1) for a, b in zip(starts, stops, strict=True)],
        frames=entries,
    )
    manifest_path = path.with_name(f"{path.name}.manifest.json")
    manifest_path.write_bytes(manifest.to_bytes())
    palette = manifest.options.has_palette_masks
    return ExportContext(
        manifest_path=manifest_path,
        read_mask=lambda index: encode_mask(masks[index - first_index], palette=palette),
        source=source,
        read_frames=partial(source.read_frames, seek_point=seek_point),
        seek_point=seek_point,
        thread_count=2,
    )


def _describe_object(labels, label):
    mask = (labels == label).view(np.uint8)
    confidence = get_object_confidence(label)
    return ObjectEntry(
        label=label, area=mask.mean(), box=cv2.boundingRect(mask), confidence=confidence
    )


def run_export(context, format_name, **overrides):
    path = context.manifest_path.with_name(FORMATS[format_name].file_name)
    write_export(format_name, replace(context, **overrides), path)
    return path


def read_png_archive(path):
    with ZipFile(path) as archive:
        return {name: np.asarray(Image.open(archive.open(name))) for name in archive.namelist()}


def decode_video(path, pixel_format="rgb24"):
    """Return each frame's exact time and its image. FFmpeg's own VP9 decoder drops the alpha."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        decoder = stream.cctx
        if decoder.name == "vp9":
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        times = [frame.pts * Fraction(stream.time_base * 1) for frame in frames]
        return times, np.array([frame.to_ndarray(format=pixel_format) for frame in frames])


def write_source(
    path,
    images,
    *,
    codec="libx264",
    pixel_format="yuv420p",
    rate=25,
    times_ms=None,
    configure=lambda stream: None,
    audio_codec=None,
    audio_blocks=(),
    layout="stereo",
    sample_rate=48_000,
    container_options=None,
):
    """`audio_blocks` are pairs of a start in seconds and (samples, channels) float samples."""
    with av.open(path, "w", container_options=container_options) as output:
        video = output.add_stream(codec, rate=rate)
        video.cctx.height, video.cctx.width = images[0].shape[:2]
        video.cctx.pix_fmt = pixel_format
        time_base = Fraction(1, 1000) if times_ms else 1 / Fraction(rate)
        video.time_base = video.cctx.time_base = time_base
        configure(video)
        audio = audio_codec and output.add_stream(audio_codec, rate=sample_rate, layout=layout)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts, frame.time_base = times_ms[index] if times_ms else index, time_base
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        for start_seconds, samples in audio_blocks:
            for offset in range(0, len(samples), 1024):
                block = samples[offset : offset + 1024].astype(np.float32).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(block, "flt", layout)
                frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
                frame.pts = round(start_seconds * sample_rate) + offset
                output.mux(audio.encode(frame))
        if audio:
            output.mux(audio.encode(None))
    return path
