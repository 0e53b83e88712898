"""How much of the source an export reads, and how many frames it holds."""

import io
import tracemalloc

import numpy as np
import pytest

from primacut_core.settings import Settings
from primacut_core.video.opening import open_file
from primacut_worker.exporters import context as context_module
from tests.support.exports import build_context, run_export, write_source


class CountingFile(io.BytesIO):
    byte_count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.byte_count += len(data)
        return data


@pytest.mark.parametrize(
    ("name", "container_options"),
    [
        ("source.mp4", {}),
        ("fragmented.mp4", {"movflags": "frag_every_frame+empty_moov"}),
        ("source.mkv", {"live": "1"}),
        ("source.flv", {}),
        ("source.ts", {}),
    ],
)
def test_export_reads_source_at_most_twice(tmp_path, name, container_options):
    rng = np.random.default_rng(0)
    path = write_source(
        tmp_path / name,
        rng.integers(0, 256, (100, 96, 128, 3), np.uint8),
        configure=lambda stream: stream.cctx.options.update(qp="1", preset="ultrafast"),
        audio_codec="aac",
        audio_blocks=[(0, np.zeros((4 * 48_000, 2)))],
        container_options=container_options,
    )
    context = build_context(path)
    for format_name, max_ratio in [("coco", 0), ("preview", 2)]:
        file = CountingFile(path.read_bytes())
        source = open_file(lambda file=file: file, name, Settings())
        probe_byte_count = file.byte_count
        run_export(context, format_name, source=source, read_frames=source.read_frames)
        assert file.byte_count <= max(max_ratio * path.stat().st_size, probe_byte_count)


def test_read_ahead_is_bounded_in_bytes_at_any_thread_count(tmp_path, monkeypatch):
    context = build_context(write_source(tmp_path / "s.mp4", np.zeros((40, 48, 64, 3), np.uint8)))
    frame_bytes = context_module.WORKING_BYTES_PER_PIXEL * 48 * 64
    monkeypatch.setattr(context_module, "READ_AHEAD_BYTES", 3 * frame_bytes)
    read_indices, read_counts = [], []
    run_export(
        context,
        "rgba",
        thread_count=64,
        read_mask=lambda index: read_indices.append(index) or context.read_mask(index),
        on_frame=lambda: read_counts.append(len(read_indices)),
    )
    assert max(count - done_count for done_count, count in enumerate(read_counts, 1)) <= 3


@pytest.mark.parametrize("format_name", ["coco", "ytvis", "cvat-video"])
def test_annotation_memory_does_not_grow_with_frame_count(tmp_path, format_name):
    mask = np.random.default_rng(0).integers(0, 2, (32, 32), np.uint8)
    peak_bytes = []
    # The first run pays for imports. The second fills the write buffers.
    for frame_count in (1, 200, 500):
        source = write_source(tmp_path / "s.mp4", np.zeros((frame_count, 32, 32, 3), np.uint8))
        context = build_context(source, [mask] * frame_count)
        tracemalloc.start()
        run_export(context, format_name, thread_count=1)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Holding each frame's entry or RLE would add more than 500 bytes a frame.
    assert peak_bytes[2] - peak_bytes[1] < 300 * 300
