"""Writing test videos with PyAV, and reading exports back."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)
BEEP_SECONDS = 0.2
FRAME_RATE = 25


def render_numbered_frames(count, shape=(48, 64), *, noise=0):
    """Gray images whose mean brightness encodes their index modulo 30."""
    rng = np.random.default_rng(7)
    images = (
        8 + 8 * (index % 30) + rng.integers(-noise, noise + 1, (*shape, 3))
        for index in range(count)
    )
    return [image.clip(0, 255).astype(np.uint8) for image in images]


def read_frame_number(image):
    return round((image.mean() - 8) / 8)


def write_video(
    path,
    images,
    *,
    codec="libx264",
    pixels="yuv420p",
    times_ms=None,
    options=None,
    container=None,
    container_options=None,
    audio=None,
    audio_seconds=1.0,
    prepare=lambda stream: None,
    convert=None,
):
    """Encode `images` at FRAME_RATE, or at `times_ms`, in the pixel format `pixels`.

    With `audio`, a codec name, there is silence and then a tone from BEEP_SECONDS on.
    `prepare` configures the video stream, and `convert` turns an image into an av.VideoFrame.
    """
    with av.open(str(path), "w", container, container_options or {}) as output:
        stream = output.add_stream(codec, rate=FRAME_RATE, options=dict(options or {}))
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt = pixels
        if times_ms:
            stream.time_base = stream.cctx.time_base = MILLISECOND
        prepare(stream)
        audio_stream = audio and output.add_stream(audio, rate=48_000, layout="stereo")
        for index, image in enumerate(images):
            frame = (convert or av.VideoFrame.from_ndarray)(np.ascontiguousarray(image))
            frame.pts = times_ms[index] if times_ms else index
            frame.time_base = MILLISECOND if times_ms else Fraction(1, FRAME_RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if audio_stream:
            write_tone(output, audio_stream, audio_seconds, (times_ms or [0])[0] * 48)
    return path


def write_tone(output, stream, seconds, first_sample=0):
    time = np.arange(round(seconds * 48_000)) / 48_000
    wave = (np.sin(2 * np.pi * 440 * time) * 0.5 * (time >= BEEP_SECONDS)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(np.stack([wave, wave]), "fltp", "stereo")
    frame.sample_rate, frame.pts, frame.time_base = 48_000, first_sample, Fraction(1, 48_000)
    output.mux(stream.encode(frame))
    output.mux(stream.encode(None))


def read_video(path, pixels="rgb24"):
    """The frames' times in seconds, and their images. FFmpeg's own VP9 decoder drops alpha."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        decoder = stream.cctx
        if decoder.name == "vp9":
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        times = [float(frame.pts * stream.time_base) for frame in frames]
        return times, [frame.to_ndarray(format=pixels) for frame in frames]


def read_audio(path):
    """The codec's name, the tone's start time and the audio's end time."""
    with av.open(str(path)) as container:
        resampler, onset = av.AudioResampler("flt", "mono"), None
        for frame in container.decode(audio=0):
            loud = np.flatnonzero(abs(resampler.resample(frame)[0].to_ndarray()[0]) > 0.15)
            if onset is None and loud.size:
                onset = frame.time + loud[0] / frame.sample_rate
        codec = container.streams.audio[0].cctx.codec.canonical_name
        return codec, onset, frame.time + frame.samples / frame.sample_rate
