"""The audio of video exports: codec, channels and synchronization."""

import av
import numpy as np
import pytest

from tests.support.exports import build_context, decode_video, run_export, write_source

FORMATS = ["overlay", "prores", "webm"]
TONE_START_SECONDS = 0.2
IMAGES = np.zeros((20, 48, 64, 3), np.uint8)


def render_tones(seconds, frequencies=(440, 440), sample_rate=48_000):
    """Silence until `TONE_START_SECONDS`, then one frequency in each channel."""
    time = np.arange(round(seconds * sample_rate))[:, None] / sample_rate
    return 0.5 * np.sin(2 * np.pi * np.array(frequencies) * time) * (time >= TONE_START_SECONDS)


def decode_audio(path, track_index=0):
    """Return the codec's name, each sample's time, and the (samples, channels) values."""
    with av.open(path) as container:
        stream, resampler = container.streams.audio[track_index], av.AudioResampler("flt")
        frames = [resampler.resample(frame)[0] for frame in container.decode(stream)]
        times = [frame.time + np.arange(frame.samples) / frame.sample_rate for frame in frames]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        name = stream.cctx.codec.canonical_name
        return name, np.concatenate(times), samples.reshape(-1, stream.cctx.channels)


def find_onsets(path):
    """Return the times, after the first video frame, at which a tone follows silence."""
    _, times, samples = decode_audio(path)
    loud_times = times[np.abs(samples[:, 0]) > 0.15] - float(decode_video(path)[0][0])
    return loud_times[np.diff(loud_times, prepend=-1) > 0.1].tolist()


@pytest.mark.parametrize(
    ("suffix", "audio_codec", "sample_rate", "expected_codecs"),
    [
        ("mov", "pcm_s16le", 48_000, ["aac", "pcm_s16le", "opus"]),
        ("mkv", "libopus", 48_000, ["aac", "pcm_s24le", "opus"]),
        ("ts", "aac", 48_000, ["aac", "pcm_s24le", "opus"]),
        ("ts", "ac3", 48_000, ["aac", "pcm_s24le", "opus"]),
        ("mp4", "aac", 44_100, ["aac", "pcm_s24le", "opus"]),
        ("mp4", "libmp3lame", 44_100, ["mp3", "pcm_s24le", "opus"]),
        ("flv", "libmp3lame", 11_025, ["aac", "pcm_s24le", "opus"]),
        ("mkv", "libmp3lame", 8_000, ["aac", "pcm_s24le", "opus"]),
    ],
)
@pytest.mark.parametrize("first_index", [0, 3])
def test_audio_is_in_sync(tmp_path, suffix, audio_codec, sample_rate, expected_codecs, first_index):
    source = write_source(
        tmp_path / f"source.{suffix}",
        IMAGES,
        times_ms=[2000 + 40 * index for index in range(20)],
        audio_codec=audio_codec,
        sample_rate=sample_rate,
        audio_blocks=[(2, render_tones(1, sample_rate=sample_rate))],
    )
    start = first_index / 25
    expected_end = decode_audio(source)[1][-1] - float(decode_video(source)[0][0])
    context = build_context(source)
    if start:
        expected_end, masks = 0.6 - start, IMAGES[:12, ..., 0]
        context = build_context(source, masks, first_index=first_index, start=start, end=0.6)
    for format_name, expected_codec in zip(FORMATS, expected_codecs, strict=True):
        path = run_export(context, format_name)
        codec, times, _ = decode_audio(path)
        assert codec == expected_codec
        assert find_onsets(path) == pytest.approx([find_onsets(source)[0] - start], abs=0.012)
        assert times[-1] == pytest.approx(expected_end, abs=0.1)


def test_start_after_seek_is_in_sync(tmp_path):
    samples = np.concatenate([np.zeros((3 * 48_000, 2)), render_tones(1)])
    source = write_source(
        tmp_path / "source.mp4", IMAGES, rate=5, audio_codec="aac", audio_blocks=[(0, samples)]
    )
    context = build_context(source, first_index=14, start=2.8)
    for format_name in FORMATS:
        assert find_onsets(run_export(context, format_name)) == pytest.approx([0.4], abs=0.012)


@pytest.mark.parametrize(
    "layout",
    ["mono", "2.1", "4.0", "5.0", "5.1(side)", "6.1", "7.1", "10 channels", "hexadecagonal"],
)
@pytest.mark.parametrize("format_name", FORMATS)
def test_every_channel_is_kept(tmp_path, layout, format_name):
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    frequencies = [60 if name == "LFE" else 300 + 100 * index for index, name in enumerate(names)]
    source = write_source(
        tmp_path / "source.mov",
        IMAGES[:2],
        audio_codec="pcm_s24le",
        layout=layout,
        audio_blocks=[(0, render_tones(0.5, frequencies))],
    )
    path = run_export(build_context(source), format_name)
    with av.open(path) as container:
        track_count = len(container.streams.audio)
    assert track_count == (1 if len(names) <= 8 or format_name == "prores" else len(names) // 2)
    samples = np.hstack([decode_audio(path, index)[2][:24_000] for index in range(track_count)])
    peaks = np.abs(np.fft.rfft(samples, 48_000, axis=0)).argmax(axis=0)
    if (layout, format_name) == ("6.1", "overlay"):  # AAC puts the back center last.
        frequencies.append(frequencies.pop(4))
    assert peaks.tolist() == pytest.approx(frequencies, abs=2)


def test_prores_keeps_pcm_samples_exactly(tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, (44_100, 2))
    source = write_source(
        tmp_path / "source.mkv",
        IMAGES,
        audio_codec="pcm_s24le",
        sample_rate=44_100,
        audio_blocks=[(0, noise)],
    )
    path = run_export(build_context(source), "prores")
    assert np.array_equal(decode_audio(path)[2], decode_audio(source)[2])


@pytest.mark.parametrize("format_name", FORMATS)
def test_gap_within_video_becomes_silence(tmp_path, format_name):
    blocks = [(0, render_tones(0.5)), (3, render_tones(0.5))]
    source = write_source(
        tmp_path / "source.mkv", IMAGES, rate=5, audio_codec="pcm_s16le", audio_blocks=blocks
    )
    path = run_export(build_context(source), format_name)
    assert find_onsets(path) == pytest.approx([0.2, 3.2], abs=0.012)


@pytest.mark.parametrize("audio_codec", ["pcm_s16le", "libopus"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_audio_an_hour_after_the_video_is_dropped(tmp_path, format_name, audio_codec):
    blocks = [(0, render_tones(0.96)[:46_080]), (3600, render_tones(0.5))]
    source = write_source(
        tmp_path / "source.mkv", IMAGES, audio_codec=audio_codec, audio_blocks=blocks
    )
    _, times, _ = decode_audio(run_export(build_context(source), format_name))
    assert times[-1] == pytest.approx(0.96, abs=0.1)


@pytest.mark.parametrize("audio_codec", ["aac", "ac3"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_audio_is_in_sync_across_joined_segments(tmp_path, format_name, audio_codec):
    """Each segment restarts its timestamps. One has less audio than video, and one has more."""
    segments = [
        write_source(
            tmp_path / "segment.ts",
            IMAGES,
            times_ms=[2000 + 100 * index for index in range(20)],
            rate=10,
            audio_codec=audio_codec,
            audio_blocks=[(2, render_tones(seconds))],
        ).read_bytes()
        for seconds in (1.5, 2.05, 2)
    ]
    [onset] = find_onsets(tmp_path / "segment.ts")
    (source := tmp_path / "source.ts").write_bytes(b"".join(segments))
    path = run_export(build_context(source), format_name)
    times = decode_video(path)[0]
    assert len(times) == 60
    expected = [float(time) + onset for time in times[::20]]
    assert find_onsets(path) == pytest.approx(expected, abs=0.021)
