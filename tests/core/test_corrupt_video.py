"""Corrupt, truncated and concatenated files."""

import av
import numpy as np
import pytest
from PIL import Image

from primacut_core.errors import VideoError
from tests.support.sources import (
    ENCODINGS,
    list_packet_ranges,
    open_source,
    read_by_chunks,
    read_frame_numbers,
    split_source,
)
from tests.support.videos import BEEP_SECONDS, FRAME_RATE, render_numbered_frames, write_video

FRAME_COUNT = 50
TS_PACKET_BYTES = 188


def write_noisy(directory, name, count=FRAME_COUNT, **arguments):
    images = render_numbered_frames(count, noise=40)
    return write_video(directory / name, images, **ENCODINGS[name] | arguments)


def overwrite(path, offset, data):
    content = bytearray(path.read_bytes())
    content[offset : offset + len(data)] = data
    path.write_bytes(content)


def assert_only_flagged_frames_differ(frames, expected):
    assert [frame.pts for frame in frames] == [frame.pts for frame in expected]
    for index, (frame, intact) in enumerate(zip(frames, expected, strict=True)):
        assert frame.is_corrupt or np.array_equal(frame.to_rgb(), intact.to_rgb()), index


@pytest.mark.parametrize(("packet_index", "threads"), [(0, 1), (20, 3), (21, 1), (23, 3), (49, 3)])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "hevc.mov", "vp9.webm", "mjpeg.avi"])
def test_undecodable_frame_keeps_its_index_and_is_flagged(tmp_path, name, packet_index, threads):
    path = write_noisy(tmp_path, name)
    expected = read_by_chunks(open_source(path))
    _, offset, size = list_packet_ranges(path)[packet_index]
    block_header_bytes = 4 if name.endswith(("mkv", "webm")) else 0
    overwrite(path, offset + block_header_bytes, b"\xfe" * size)
    frames = read_by_chunks(open_source(path, threads=threads))
    assert_only_flagged_frames_differ(frames, expected)
    assert 1 <= sum(frame.is_corrupt for frame in frames) <= 20


@pytest.mark.parametrize("codec_name", ["h264.mp4", "hevc.mov"])
def test_lost_ts_packet_is_concealed_and_flagged(tmp_path, codec_name):
    arguments = ENCODINGS[codec_name] | {"container_options": None}
    path = write_video(
        tmp_path / "v.ts", render_numbered_frames(50, (96, 128), noise=40), **arguments
    )
    expected, content = read_by_chunks(open_source(path)), path.read_bytes()
    for _, offset, _ in list_packet_ranges(path)[20:23]:
        offset += TS_PACKET_BYTES
        path.write_bytes(content[:offset] + content[offset + TS_PACKET_BYTES :])
        frames = read_by_chunks(open_source(path))
        assert_only_flagged_frames_differ(frames, expected)
        assert 1 <= sum(frame.is_corrupt for frame in frames) <= 14


@pytest.mark.parametrize("packet_bytes", [188, 192])
@pytest.mark.parametrize("lost_frame_count", [0, 1, 3])
def test_ts_dropout_is_flagged_and_a_variable_frame_rate_is_not(
    tmp_path, packet_bytes, lost_frame_count
):
    path = write_video(
        tmp_path / "v.ts",
        render_numbered_frames(40, (96, 128)),
        **ENCODINGS["h264.ts"]
        | {
            "container_options": {"mpegts_m2ts_mode": str(int(packet_bytes == 192))},
            "times_ms": [40 * index + 200 * (index > 30) for index in range(40)],
        },
    )
    content, offsets = path.read_bytes(), [offset for _, offset, _ in list_packet_ranges(path)]
    for index in range(5, 20):
        start, stop = offsets[index], offsets[index + lost_frame_count]
        path.write_bytes(content[:start] + bytes(stop - start) + content[stop:])
        frames = read_by_chunks(open_source(path))
        assert any(frame.is_corrupt for frame in frames) == bool(lost_frame_count), index


def test_corrupt_field_does_not_turn_other_fields_into_frames(tmp_path, data):
    path = tmp_path / "v.mkv"
    with av.open(data / "samples/sony-interlaced.mts") as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.stream = stream
            output.mux(packet)
    overwrite(path, list_packet_ranges(path)[6][1] + 4, b"\xfe" * 16)
    frames = read_by_chunks(open_source(path))
    assert 12 <= len(frames) <= 14
    assert any(frame.is_corrupt for frame in frames)


def test_matroska_cluster_skipped_by_the_demuxer_is_flagged(tmp_path):
    path = write_noisy(tmp_path, "h264.mkv")
    overwrite(path, list_packet_ranges(path)[24][1] - 8, bytes(16))
    frames = read_by_chunks(open_source(path))
    assert 30 <= len(frames) < FRAME_COUNT
    assert any(frame.is_corrupt for frame in frames)
    assert not frames[-1].is_corrupt


@pytest.mark.parametrize(
    "name", ["h264.mp4", "fragmented.mp4", "h264.mkv", "h264.flv", "vp9.webm", "mjpeg.avi"]
)
def test_truncation_is_tolerated_up_to_two_frames(tmp_path, name):
    path = write_noisy(tmp_path, name)
    content, packets = path.read_bytes(), list_packet_ranges(path)
    for missing_count in 1, 2, 3, 7:
        _, offset, size = packets[-missing_count]
        path.write_bytes(content[: offset + size // 2])
        source = open_source(path)
        if missing_count > 2:
            with pytest.raises(VideoError, match=r"stopped at 1\.\d\d s.*allow_truncated"):
                source.build_index()
        index = source.build_index(allow_truncated=missing_count > 2)
        assert index.truncation.missing_frame_count == missing_count
        frames = read_by_chunks(source, allow_truncated=True)
        assert len(frames) == FRAME_COUNT - missing_count
        assert not any(frame.is_corrupt for frame in frames)
        assert source.build_index(1.0).truncation is None


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP"])
def test_truncated_animation_is_reported(tmp_path, image_format):
    first, *others = map(Image.fromarray, render_numbered_frames(20, noise=40))
    first.save(path := tmp_path / "v", image_format, save_all=True, append_images=others)
    assert open_source(path).build_index().truncation is None
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = open_source(path)
    assert source.build_index(allow_truncated=True).truncation
    assert 8 <= len(read_by_chunks(source, allow_truncated=True)) <= 11


def test_gif_whose_corrupt_data_hides_frames_is_refused(tmp_path):
    first, *others = map(Image.fromarray, render_numbered_frames(20, noise=40))
    first.save(path := tmp_path / "v.gif", save_all=True, append_images=others, duration=100)
    frame_bytes = path.stat().st_size // 20
    overwrite(path, 5 * frame_bytes + frame_bytes // 2, bytes(300))
    source = open_source(path)
    with pytest.raises(VideoError, match=r"stopped at 0\.50 s"):
        source.build_index()
    index = source.build_index(allow_truncated=True)
    assert len(index.timestamps) + index.truncation.missing_frame_count == 20
    assert source.build_index(0.4).truncation is None


def test_avi_with_corrupt_chunk_header_keeps_every_frame(tmp_path):
    path = write_noisy(tmp_path, "mjpeg.avi")
    expected = read_by_chunks(open_source(path))
    overwrite(path, list_packet_ranges(path)[24][1] - 8, bytes(8))
    source = open_source(path)
    assert_only_flagged_frames_differ(list(source.read_frames()), expected)
    assert source.build_index().truncation is None


def test_zero_filled_tail_is_truncation(tmp_path):
    path = write_noisy(tmp_path, "h264.mp4")
    offset = list_packet_ranges(path)[30][1]
    overwrite(path, offset, bytes(path.stat().st_size - offset))
    with pytest.raises(VideoError, match=r"stopped at 1\.16 s and about 20 frames"):
        open_source(path).build_index()


@pytest.mark.parametrize("name", ["h264.mkv", "h264.flv", "h264.mp4", "fragmented.mp4"])
def test_audio_longer_than_video_is_not_truncation(tmp_path, name):
    path = write_noisy(tmp_path, name, 10, audio="aac", audio_seconds=2)
    assert open_source(path).build_index().truncation is None


@pytest.mark.parametrize(
    ("segment_frame_count", "start_times_ms"),
    [(30, [0, 0, 0]), (15, [0, 0, 0]), (30, [0, 1200, 2400]), (30, [600_000, 0, 3_600_000])],
    ids=["restarting", "short", "continuous", "jumping"],
)
def test_concatenated_ts_segments_play_in_sync(tmp_path, segment_frame_count, start_times_ms):
    seconds = segment_frame_count / FRAME_RATE
    segments = [
        write_noisy(
            tmp_path,
            "h264.ts",
            segment_frame_count,
            times_ms=[start + 40 * index for index in range(segment_frame_count)],
            audio="mp2",
            audio_seconds=seconds - 0.2,
            container_options={"avoid_negative_ts": "disabled"},
        ).read_bytes()
        for start in start_times_ms
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(segments))
    source = open_source(path)
    frames = read_by_chunks(source)
    assert read_frame_numbers(frames) == pytest.approx([*range(segment_frame_count)] * 3, abs=1)
    assert set(np.diff([frame.pts for frame in frames])) == {3600}
    assert not any(frame.is_corrupt for frame in frames)
    assert source.info.duration_seconds is None

    chunk_list = split_source(source, source.build_index())
    for chunk in chunk_list[0], chunk_list[1]:
        onsets, was_loud = [], True
        with source.open_audio(chunk.seek_point) as audio:
            for frame in (frame for packet in audio.packets for frame in packet.decode()):
                is_loud = np.abs(frame.to_ndarray()).max() > 5000
                if is_loud and not was_loud:
                    onsets.append(frame.time - float(source.first_pts * source.time_base))
                was_loud = is_loud
        expected = [index * seconds + BEEP_SECONDS for index in (1, 2)]
        assert onsets[-2:] == pytest.approx(expected, abs=0.03)


def test_pause_in_ts_video_is_kept_while_audio_continues(tmp_path):
    times_ms = [0, 40, 80, 12_000, 12_040]
    path = write_noisy(
        tmp_path,
        "h264.ts",
        5,
        times_ms=times_ms,
        options={"bf": "0"},
        audio="mp2",
        audio_seconds=12.1,
        container_options={"max_interleave_delta": "0"},
    )
    source = open_source(path)
    frames = read_by_chunks(source)
    assert [
        (frame.pts - source.first_pts) * source.time_base * 1000 for frame in frames
    ] == times_ms


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.flv", "vp9.webm", "mjpeg.avi"])
def test_random_damage_never_loses_frames_silently(tmp_path, name):
    rng, path = np.random.default_rng(7), write_noisy(tmp_path, name)
    content, success_count = path.read_bytes(), 0
    for trial in range(18):
        offset, noise = int(rng.integers(len(content))), rng.bytes(int(rng.integers(1, 300)))
        tail = noise + content[offset + len(noise) :] if trial % 3 else b""
        path.write_bytes(content[:offset] + tail)
        try:
            source = open_source(path)
            frames = read_by_chunks(source)
        except VideoError:
            continue
        success_count += 1
        has_warning = source.build_index().truncation or any(each.is_corrupt for each in frames)
        assert len(frames) == FRAME_COUNT or has_warning, (trial, offset)
    assert success_count >= 9
