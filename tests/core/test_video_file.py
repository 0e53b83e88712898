"""Containers, stream selection, seeking, limits and decoder selection."""

import gc
import json
import logging
import random
import resource
import struct
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from primacut_core.errors import UnavailableError, VideoError
from primacut_core.settings import Settings
from primacut_core.video import block_cache, chunks, decoder, file
from primacut_core.video.opening import open_file
from tests.support.sources import (
    ENCODINGS,
    open_source,
    read_by_chunks,
    read_chunk,
    read_frame_numbers,
    split_source,
)
from tests.support.videos import render_numbered_frames, write_tone, write_video


def write_numbered(directory, name, count=60, **arguments):
    return write_video(
        directory / name, render_numbered_frames(count), **ENCODINGS[name] | arguments
    )


def test_samples_have_expected_frame_count_and_size(data):
    for expected in json.loads((data / "samples/truth.json").read_text()):
        frames = read_by_chunks(open_source(data / "samples" / expected["file"]))
        assert len(frames) == expected["frames"], expected["file"]
        assert frames[-1].to_rgb().shape == (expected["height"], expected["width"], 3)
        assert not any(frame.is_corrupt for frame in frames), expected["file"]


@pytest.mark.parametrize("name", ENCODINGS)
def test_chunks_yield_each_frame_once_whatever_the_file_name(tmp_path, name):
    source = open_source(write_numbered(tmp_path, name).rename(tmp_path / "notes.txt"), threads=2)
    frames = read_by_chunks(source)
    assert read_frame_numbers(frames) == [index % 30 for index in range(60)]
    assert [frame.pts for frame in frames] == list(source.build_index().timestamps)
    assert not any(frame.is_corrupt for frame in frames)
    assert source.build_index().truncation is None
    assert source.info.duration_seconds in (None, pytest.approx(2.4, abs=0.1))


@pytest.mark.parametrize(
    "name", ["h264.mp4", "fragmented.mp4", "h264.mkv", "h264.ts", "vp9.webm", "gray.gif"]
)
def test_range_of_variable_rate_video_keeps_frame_indices(tmp_path, name):
    rng = random.Random(1)
    times_ms = np.cumsum([0] + [rng.choice([20, 30, 40, 170]) for _ in range(59)]).tolist()
    source = open_source(write_numbered(tmp_path, name, times_ms=times_ms))
    timestamps = [frame.pts for frame in read_by_chunks(source)]
    assert [(pts - source.first_pts) * source.time_base * 1000 for pts in timestamps] == times_ms
    for first, stop in (1, 5), (10, 11), (23, 52), (41, 59):
        frames = read_by_chunks(source, start=timestamps[first], stop=timestamps[stop])
        assert source.count_frames_before(frames[0].pts, source.build_index()) == first
        assert read_frame_numbers(frames) == [index % 30 for index in range(first, stop)]


@given(st.integers(1, 2000), st.integers(1, 400), st.integers(0, 2000))
def test_chunks_cover_each_frame_once(count, keyframe_interval, start):
    seek_points = [chunks.SeekPoint(pts) for pts in range(0, count, keyframe_interval)]
    index = chunks.PacketIndex(range(count), seek_points)
    result = chunks.split_into_chunks(index, start=start, stop=None, overlap_frame_count=6)
    covered = [pts for chunk in result for pts in range(chunk.start, chunk.stop or count)]
    assert covered == list(range(start, count))
    assert all(chunk.seek_point.pts <= chunk.overlap_start <= chunk.start for chunk in result)


def test_gops_before_start_are_not_decoded(tmp_path, monkeypatch):
    source = open_source(write_numbered(tmp_path, "h264.mp4", 200))
    index, packets, decode_packet = source.build_index(), [], decoder.FrameDecoder._decode_packet

    def count_packet(self, packet):
        packets.append(packet)
        return decode_packet(self, packet)

    monkeypatch.setattr(decoder.FrameDecoder, "_decode_packet", count_packet)
    start, stop = index.timestamps[173], index.timestamps[175]
    frames = source.read_frames(seek_point=index.seek_points[0], start=start, stop=stop)
    assert read_frame_numbers(frames) == [23, 24]
    assert 5 <= len(packets) < 20


class CountingFile:
    """A local file that counts the bytes read, and can fail its nth read."""

    def __init__(self, path, failing_read=None):
        self.path, self.failing_read = path, failing_read
        self.byte_count = self.read_count = 0

    def __call__(self):
        opened = self.path.open("rb", buffering=0)
        read = opened.read

        def read_and_count(size):
            self.read_count += 1
            if self.read_count == self.failing_read:
                raise UnavailableError("storage_unavailable", "down")
            self.byte_count += len(data := read(size))
            return data

        opened.read = read_and_count
        return opened


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """1,600 frames of about 3 kB, with audio."""
    options = {"g": "10", "preset": "ultrafast", "qp": "4"}
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    images = render_numbered_frames(40, noise=30) * 40
    return write_video(path, images, options=options, audio="mp3", audio_seconds=64)


def remux(source_path, path, container_options):
    with av.open(source_path) as source, av.open(path, "w", None, container_options) as output:
        streams = [output.add_stream_from_template(stream) for stream in source.streams]
        packets = [packet for packet in source.demux() if packet.size]
        for packet in sorted(packets, key=lambda packet: packet.pts * packet.time_base):
            packet.stream = streams[packet.stream_index]
            output.mux(packet)
    return path


@pytest.mark.parametrize("name", ["fragmented.mp4", "no-cues.mkv", "h264.ts"])
def test_reading_is_linear_in_file_size(tmp_path, monkeypatch, long_video, name):
    monkeypatch.setattr(block_cache, "CACHE_BYTES", 2**19)
    path = remux(long_video, tmp_path / name, ENCODINGS[name].get("container_options"))
    opener, size = CountingFile(path), path.stat().st_size
    source = open_file(opener, name, Settings())
    chunk_list = split_source(source, source.build_index(), chunk_frame_count=200)
    assert len(chunk_list) == 8
    for chunk in chunk_list * 2:  # Each step of both passes runs on another worker.
        assert read_chunk(open_file(opener, name, Settings(), info=source.info), chunk)
    assert opener.byte_count < 5 * size

    opener.byte_count = 0
    source = open_file(opener, name, Settings(), info=source.info)
    with source.open_audio(chunk_list[0].seek_point) as audio:
        for frame in source.read_frames(seek_point=chunk_list[0].seek_point):
            for packet in audio.packets:
                if packet.pts * packet.time_base >= frame.pts * source.time_base:
                    break
    assert size * 0.9 < opener.byte_count < 1.5 * size


def test_late_flv_chunk_does_not_read_earlier_ones(tmp_path):
    images = render_numbered_frames(40, noise=30) * 40
    path = write_video(
        tmp_path / "v.flv", images, options={"g": "10", "preset": "ultrafast", "qp": "4"}
    )
    source = open_source(path)
    last_chunk = split_source(source, source.build_index())[-1]
    opener = CountingFile(path)
    assert read_chunk(open_file(opener, "v", Settings()), last_chunk)
    assert opener.byte_count < path.stat().st_size / 5


def test_storage_outage_is_not_reported_as_corruption(tmp_path, monkeypatch):
    monkeypatch.setattr(block_cache, "CACHE_BYTES", block_cache.BLOCK_BYTES)
    images = render_numbered_frames(40, (96, 128), noise=60)
    path = write_video(tmp_path / "v.mkv", images, **ENCODINGS["h264.mkv"])
    read_by_chunks(open_file(counter := CountingFile(path), "v", Settings()))
    assert counter.read_count > 8
    for failing_read in range(1, counter.read_count + 1):
        with pytest.raises(UnavailableError):
            read_by_chunks(open_file(CountingFile(path, failing_read), "v", Settings()))


@pytest.mark.parametrize("name", ["h264.mp4", "fragmented.mp4", "h264.mkv", "h264.ts"])
def test_consecutive_chunks_share_one_decoder(tmp_path, caplog, name):
    source = open_source(write_numbered(tmp_path, name), threads=2)
    with caplog.at_level(logging.INFO, file.__name__):
        assert len(read_by_chunks(source)) == 60
    assert caplog.messages == ["decoding with h264 on 2 CPU threads"]


@pytest.mark.parametrize("name", ["h264.mp4", "fragmented.mp4", "h264.ts"])
def test_dropped_source_frees_its_cache_without_garbage_collection(tmp_path, name):
    gc.disable()
    try:
        source = open_source(write_numbered(tmp_path, name))
        cache = weakref.ref(source._file)
        read_by_chunks(source)
        del source
        assert cache() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("height", "width", "expected"), [(1080, 1920, 16), (2160, 3840, 8), (4320, 7680, 2)]
)
def test_decoder_threads_are_bounded_by_frame_size(tmp_path, height, width, expected):
    with av.open(write_numbered(tmp_path, "h264.mp4", 1)) as container:
        stream = container.streams.video[0]
        stream.cctx.height, stream.cctx.width = height, width
        assert decoder.create_codec_context(stream, Settings(), 48).thread_count == expected


def test_missing_gpu_falls_back_to_cpu(tmp_path, caplog):
    source = open_source(write_numbered(tmp_path, "h264.mp4")).with_gpu_decoder(99)
    assert read_frame_numbers(read_by_chunks(source)) == [index % 30 for index in range(60)]
    assert sum("NVDEC failed" in message for message in caplog.messages) == 1


class FailingGpuContext:
    """Stands in for NVDEC: decodes on the CPU, and fails at the 15th packet."""

    is_hwaccel = True

    def __init__(self, context):
        self.context, self.packet_count = context, 0

    def __getattr__(self, name):
        return getattr(self.context, name)

    def decode(self, packet):
        self.packet_count += 1
        if self.packet_count == 15:
            raise av.ExternalError(-1, "CUDA_ERROR_UNKNOWN")
        return self.context.decode(packet)


def test_gpu_failure_in_mid_video_continues_on_cpu(tmp_path, monkeypatch, caplog):
    source = open_source(write_numbered(tmp_path, "h264.mp4", 30))
    seek_point = source.build_index().seek_points[0]
    wrappers = [FailingGpuContext, lambda context: context]
    monkeypatch.setattr(file, "HWAccel", lambda *_, **__: object())
    monkeypatch.setattr(av, "open", lambda *a, hwaccel, _open=av.open, **k: _open(*a, **k))
    monkeypatch.setattr(
        file, "create_codec_context", lambda *a: wrappers.pop(0)(decoder.create_codec_context(*a))
    )
    frames = list(source.with_gpu_decoder(0).read_frames(seek_point=seek_point))
    assert read_frame_numbers(frames) == list(range(30))
    assert not any(frame.is_corrupt for frame in frames)
    assert "CUDA_ERROR_UNKNOWN" in caplog.text


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
@pytest.mark.parametrize(
    ("shape", "frame_count"), [((96, 128), 1), ((16, 16), 20)], ids=["poster", "thumbnail"]
)
def test_main_track_is_chosen_over_an_earlier_default_track(tmp_path, suffix, shape, frame_count):
    path = tmp_path / f"v.{suffix}"
    with av.open(path, "w") as output:
        tracks = []
        for images in render_numbered_frames(frame_count, shape), render_numbered_frames(20):
            height, width, _ = images[0].shape
            tracks.append((output.add_stream("libx264", 25, width=width, height=height), images))
        tracks[0][0].disposition = av.stream.Disposition.default
        for stream, images in tracks:
            for image in images:
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
            output.mux(stream.encode(None))
    frames = read_by_chunks(open_source(path))
    assert (len(frames), frames[0].shape) == (20, (48, 64))


@pytest.mark.parametrize("suffix", ["mov", "mkv"])
def test_timecode_and_frame_rate_are_exposed(tmp_path, suffix):
    def prepare(stream):
        stream.metadata["timecode"] = "10:00:00:05"

    path = write_video(tmp_path / f"v.{suffix}", render_numbered_frames(5), prepare=prepare)
    source = open_source(path)
    assert (source.timecode, source.frame_rate) == ("10:00:00:05", Fraction(25))


def write_audio_only(path, *, has_cover_art):
    with av.open(str(path), "w", "mp4") as output:
        audio = output.add_stream("aac", rate=48_000)
        if has_cover_art:
            art = output.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
            art.disposition = av.stream.Disposition.attached_pic
            image = render_numbered_frames(1, (32, 32))[0]
            output.mux(art.encode(av.VideoFrame.from_ndarray(image)))
        write_tone(output, audio, 0.5)


PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n"


@pytest.mark.parametrize(
    ("write_file", "code"),
    [
        (lambda path: path.write_bytes(b""), "empty_file"),
        (lambda path: path.write_text("plain text\n" * 200), "not_a_video"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile real.mp4\n"), "not_a_video"),
        (lambda path: path.write_text(PLAYLIST), "not_a_video"),
        (lambda path: write_audio_only(path, has_cover_art=False), "no_video_stream"),
        (lambda path: write_audio_only(path, has_cover_art=True), "no_video_stream"),
    ],
)
def test_file_without_video_is_refused(tmp_path, monkeypatch, write_file, code):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "real.mp4", render_numbered_frames(3))
    write_file(tmp_path / "x.mp4")
    with pytest.raises(VideoError) as raised:
        open_source(tmp_path / "x.mp4")
    assert raised.value.code == code


@pytest.mark.parametrize("name", ["h264.mp4", "fragmented.mp4", "h264.ts"])
def test_limit_errors_name_their_setting(tmp_path, name):
    path = write_numbered(tmp_path, name)
    with pytest.raises(VideoError, match="PRIMACUT_MAX_FRAME_PIXELS"):
        open_source(path, max_frame_pixels=3000)
    with pytest.raises(VideoError, match="PRIMACUT_MAX_DURATION_SECONDS"):
        open_source(path, max_duration_seconds=1).build_index()


def assert_refused_cheaply(path, message):
    page_faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with pytest.raises(VideoError, match=message):
        open_source(path)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - page_faults < 2000


@pytest.mark.parametrize("side", [8192, 60_000])
def test_gif_with_huge_canvas_is_refused_cheaply(tmp_path, side):
    path = write_numbered(tmp_path, "gray.gif", 2)
    content = path.read_bytes()
    path.write_bytes(content[:6] + struct.pack("<2H", side, side) + content[10:])
    assert_refused_cheaply(path, f"{side}x{side} exceeds the limit")


def test_mp4_with_30_million_declared_frames_is_refused_cheaply(tmp_path):
    path = write_numbered(tmp_path, "h264.mp4", 1)
    content = bytearray(path.read_bytes())
    struct.pack_into(">2I", content, content.index(b"stsz") + 8, 1, 30_000_000)
    struct.pack_into(">2I", content, content.index(b"stts") + 12, 30_000_000, 1)
    struct.pack_into(">I", content, content.index(b"stsc") + 16, 30_000_000)
    path.write_bytes(content)
    assert_refused_cheaply(path, "30,000,000 samples")


def test_fragment_with_30_million_declared_frames_is_refused_cheaply(tmp_path):
    path = write_numbered(tmp_path, "fragmented.mp4", 1)
    content = bytearray(path.read_bytes())
    struct.pack_into(">2I", content, content.index(b"trun") + 4, 1, 30_000_000)
    path.write_bytes(content)
    assert_refused_cheaply(path, "corrupt|30,000,000 samples")


def test_pcm_samples_do_not_count_as_frames(tmp_path):
    path = write_numbered(tmp_path, "prores.mov", 2, audio="pcm_u8", audio_seconds=5)
    assert open_source(path).info.has_audio
