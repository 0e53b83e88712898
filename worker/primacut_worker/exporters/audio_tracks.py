"""Writing one audio stream of the source to an export, by stream copy or by transcoding."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer

Packet = av.Packet[av.AudioStream]

LOSSY_SAMPLE_RATE = 48_000
BITS_PER_SECOND_PER_CHANNEL = 96_000
# The layout that both AAC and Opus have for each channel count.
LOSSY_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
# MP4 has no MPEG 2.5 audio, whose rates are below this.
MIN_MP3_SAMPLE_RATE = 16_000
# Smaller timestamp errors are rounding, and correcting them would click.
SYNC_TOLERANCE_SECONDS = 0.02
# Packets this long before the first frame are decoded too, to initialize the decoder.
PREROLL_SECONDS = 1


class AudioCodecPolicy(NamedTuple):
    copied_codecs: tuple[str, ...]
    lossy_encoder: str | None
    """None selects PCM."""
    priming_seconds: Fraction = Fraction(0)
    """How long before the first frame a copied packet may start, to prime the decoder."""


POLICIES = {
    "mp4": AudioCodecPolicy(("aac", "mp3"), "aac", Fraction(1, 10)),
    # DaVinci Resolve on Linux cannot decode AAC. PCM is rewritten too, to fill its gaps.
    "mov": AudioCodecPolicy((), None),
    # WebM has no edit list, so an early packet would delay the video's timestamps.
    "webm": AudioCodecPolicy(("opus", "vorbis"), "libopus"),
}


def add_audio_track(
    output: OutputContainer, template: av.AudioStream, on_progress: Callable[[], object]
) -> CopiedTrack | TranscodedTrack:
    policy = POLICIES[output.format.name]
    codec_name = template.cctx.codec.canonical_name
    is_low_rate_mp3 = codec_name == "mp3" and template.cctx.sample_rate < MIN_MP3_SAMPLE_RATE
    if codec_name in policy.copied_codecs and not is_low_rate_mp3:
        return CopiedTrack(output, template, policy)
    return TranscodedTrack(output, template, policy, on_progress)


class CopiedTrack:
    def __init__(
        self, output: OutputContainer, template: av.AudioStream, policy: AudioCodecPolicy
    ) -> None:
        self._output = output
        self._stream = output.add_stream_from_template(template, opaque=True)
        _copy_language(template, self._stream)
        self._min_seconds = -policy.priming_seconds
        self.end_seconds = Fraction(0)

    def write_packet(self, packet: Packet, seconds: Fraction) -> None:
        """Write a packet that starts at `seconds` in the export, unless it overlaps the last."""
        if not packet.size or seconds < self._min_seconds:
            return
        time_base = Fraction(packet.time_base * 1)
        duration = (packet.duration or 0) * time_base
        self._min_seconds = seconds + max(duration / 2, Fraction(1, 1000))
        self.end_seconds = seconds + duration
        packet.pts = packet.dts = round(seconds / time_base)
        packet.stream = self._stream
        self._output.mux(packet)

    def flush(self) -> None:
        pass


class TranscodedTrack:
    """Continuous audio from time 0: gaps become silence, and overlaps are trimmed."""

    def __init__(
        self,
        output: OutputContainer,
        template: av.AudioStream,
        policy: AudioCodecPolicy,
        on_progress: Callable[[], object],
    ) -> None:
        self._output, self._on_progress = output, on_progress
        self._layout, self._sample_rate = template.cctx.layout, template.cctx.sample_rate
        if policy.lossy_encoder is None:
            self._encoders = [_add_pcm_encoder(output, template)]
        else:
            self._encoders = _add_lossy_encoders(output, template, policy.lossy_encoder)
        for stream, _ in self._encoders:
            _copy_language(template, stream)
        self._resampler = av.AudioResampler()
        self._input_format: tuple[str, str, int] | None = None
        self._sample_count = 0

    @property
    def end_seconds(self) -> Fraction:
        return Fraction(self._sample_count, self._sample_rate)

    def write_packet(self, packet: Packet, seconds: Fraction) -> None:
        """Decode and encode a packet that starts at `seconds` in the export."""
        if packet.size and seconds < -PREROLL_SECONDS:
            return
        try:
            frames = packet.decode()
        except av.FFmpegError:
            return  # Players skip a corrupt packet too. Its gap becomes silence.
        for frame in frames:
            # The decoder may drop priming samples, or return an earlier packet's frame.
            if frame.pts is not None and packet.pts is not None:
                frame_seconds = seconds + (frame.pts - packet.pts) * Fraction(packet.time_base * 1)
            else:
                frame_seconds = self.end_seconds
            self._write_samples(self._convert_frame(frame), frame_seconds)

    def flush(self) -> None:
        for stream, _ in self._encoders:
            self._output.mux(stream.encode(None))

    def _convert_frame(self, frame: av.AudioFrame) -> np.ndarray:
        """Return (samples, channels) float32 at the track's sample rate and layout."""
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        if input_format != self._input_format:  # Broadcasts switch layouts in mid-stream.
            self._input_format = input_format
            is_same_count = frame.layout.nb_channels == self._layout.nb_channels
            layout = frame.layout if is_same_count else self._layout
            self._resampler = av.AudioResampler("flt", layout, self._sample_rate)
        frame.pts = None
        blocks = [block.to_ndarray()[0] for block in self._resampler.resample(frame)]
        samples = np.concatenate([np.zeros(0, np.float32), *blocks])
        return samples.reshape(-1, self._layout.nb_channels)

    def _write_samples(self, samples: np.ndarray, seconds: Fraction) -> None:
        gap = round(seconds * self._sample_rate) - self._sample_count
        if self._sample_count and abs(gap) < SYNC_TOLERANCE_SECONDS * self._sample_rate:
            gap = 0
        # One second at a time, so that memory does not depend on the gap's length.
        for remaining in range(gap, 0, -self._sample_rate):
            self._encode(
                np.zeros((min(remaining, self._sample_rate), samples.shape[1]), np.float32)
            )
            self._on_progress()
        self._encode(samples[max(-gap, 0) :])

    def _encode(self, samples: np.ndarray) -> None:
        if not len(samples):
            return
        for stream, channels in self._encoders:
            interleaved = np.ascontiguousarray(samples[:, channels]).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", stream.cctx.layout.name)
            frame.sample_rate, frame.time_base = self._sample_rate, Fraction(1, self._sample_rate)
            frame.pts = self._sample_count
            self._output.mux(stream.encode(frame))
        self._sample_count += len(samples)


class Encoder(NamedTuple):
    stream: av.AudioStream
    channels: list[int]
    """The source's channel index for each of the stream's channels."""


def _add_pcm_encoder(output: OutputContainer, template: av.AudioStream) -> Encoder:
    codec = template.cctx
    name = "pcm_s16le" if codec.format and codec.format.bits <= 16 else "pcm_s24le"
    stream = output.add_stream(name, rate=codec.sample_rate, layout=codec.layout.name)
    assert isinstance(stream, av.AudioStream)
    return Encoder(stream, list(range(codec.channels)))


def _add_lossy_encoders(
    output: OutputContainer, template: av.AudioStream, codec_name: str
) -> list[Encoder]:
    """Add one stream, or stereo pairs if there are more channels than any layout has.

    Channels are reordered and never mixed, so none is lost.
    """
    channel_count = template.cctx.channels
    group_size = channel_count if channel_count <= len(LOSSY_LAYOUTS) else 2
    names = [channel.name for channel in template.cctx.layout.channels]
    encoders = []
    for first in range(0, channel_count, group_size):
        channels = list(range(first, min(first + group_size, channel_count)))
        layout = av.AudioLayout(LOSSY_LAYOUTS[len(channels) - 1])
        # FFmpeg's default Opus mapping swaps the channels of 5.0 and 6.1.
        options = {"mapping_family": "1"} if codec_name == "libopus" and len(channels) > 2 else {}
        stream = output.add_stream(codec_name, LOSSY_SAMPLE_RATE, options, layout=layout.name)
        assert isinstance(stream, av.AudioStream)
        stream.cctx.bit_rate = BITS_PER_SECOND_PER_CHANNEL * len(channels)
        encoders.append(Encoder(stream, _order_channels(channels, names, layout)))
    return encoders


def _order_channels(channels: list[int], names: list[str], layout: av.AudioLayout) -> list[int]:
    """Give each position of `layout` the channel of its name, and fill the others in order."""
    by_name = {names[index]: index for index in channels}
    matches = [by_name.get(channel.name) for channel in layout.channels]
    others = (index for index in channels if index not in matches)
    return [next(others) if index is None else index for index in matches]


def _copy_language(template: av.AudioStream, stream: av.AudioStream) -> None:
    if template.language:
        stream.metadata["language"] = template.language
