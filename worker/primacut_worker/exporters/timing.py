"""The frame rate, timestamps and timecode of a video export."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from primacut_worker.exporters.context import TIME_RESOLUTION_SECONDS, ExportContext

DEFAULT_FRAME_RATE = 25
MAX_FRAME_RATE = 1000
MIN_TIME_BASE = Fraction(1, 1_000_000)
# Matroska and FLV round timestamps to 1 ms, and QuickTime to 1/600 s. A coarser time base
# expresses real differences between frame durations.
MIN_ROUNDING_SECONDS, MAX_ROUNDING_SECONDS = Fraction(1, 1000), Fraction(1, 600)
TIMECODE = re.compile(r"(\d+):(\d+):(\d+)([:;.,])(\d+)")


@dataclass(frozen=True)
class Timeline:
    """Maps the manifest's times to an export's timestamps, which start at 0."""

    frame_rate: Fraction
    """Exact if `is_constant_rate`, otherwise nominal."""
    is_constant_rate: bool
    time_base: Fraction
    start_seconds: float
    """The first frame's time in the source."""
    last_frame_seconds: float
    """The last frame's time in the export."""

    def to_pts(self, source_seconds: float) -> int:
        return round((source_seconds - self.start_seconds) / self.time_base)


def build_timeline(context: ExportContext) -> Timeline:
    """Detect a constant frame rate that the source's container rounded, and restore it.

    Editors treat 33, 34, 33 ms as a variable rate, so such a source gets exact timestamps.
    """
    source = context.source
    nominal_rate = Fraction(source.frame_rate or DEFAULT_FRAME_RATE)
    nominal_rate = min(nominal_rate, Fraction(MAX_FRAME_RATE)).limit_denominator(1001) or Fraction(
        1
    )
    rounding_seconds = min(max(source.time_base, MIN_ROUNDING_SECONDS), MAX_ROUNDING_SECONDS)
    tolerance = float(rounding_seconds) + 2 * TIME_RESOLUTION_SECONDS
    rates = {rate: float(rate) for rate in _list_candidate_rates(nominal_rate)}
    start_seconds = next(context.read_entries()).time_seconds
    seconds = 0.0
    for position, entry in enumerate(context.read_entries()):
        seconds = entry.time_seconds - start_seconds
        rates = {
            rate: value
            for rate, value in rates.items()
            if abs(seconds - position / value) <= min(tolerance, 0.25 / value)
        }
    if rate := next(iter(rates), None):
        return Timeline(rate, True, 1 / rate, start_seconds, seconds)
    time_base = max(source.time_base, MIN_TIME_BASE)
    return Timeline(nominal_rate, False, time_base, start_seconds, seconds)


def _list_candidate_rates(nominal_rate: Fraction) -> Iterator[Fraction]:
    """Yield the nearest integer and NTSC rates, the closer one first, then `nominal_rate`.

    A container's nominal rate is often an average of rounded timestamps, such as 989/33.
    """
    if integer_rate := round(nominal_rate):
        standard_rates = Fraction(integer_rate), Fraction(integer_rate * 1000, 1001)
        for rate in sorted(standard_rates, key=lambda rate: abs(rate - nominal_rate)):
            if abs(rate / nominal_rate - 1) < 0.01:
                yield rate
    yield nominal_rate


def offset_timecode(timecode: str, frame_count: int, frame_rate: Fraction) -> str | None:
    """Advance an SMPTE timecode by `frame_count` frames. Returns None if it is malformed.

    A separator other than ":" before the frames marks drop-frame counting, which skips the first
    frame numbers of every minute but each tenth.
    """
    match = TIMECODE.fullmatch(timecode.strip())
    if match is None:
        return None
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    rate = max(round(frame_rate), 1)
    is_drop_frame = match[4] != ":" and rate % 30 == 0
    dropped = rate // 15 if is_drop_frame else 0

    minutes += 60 * hours
    frame_number = (60 * minutes + seconds) * rate + frames - dropped * (minutes - minutes // 10)
    ten_minute_count, remainder = divmod(frame_number + frame_count, 600 * rate - 9 * dropped)
    minutes = max(remainder - dropped, 0) // (60 * rate - dropped)
    seconds, frames = divmod(remainder - minutes * (60 * rate - dropped), rate)
    hours, minutes = divmod(10 * ten_minute_count + minutes, 60)
    separator = ";" if is_drop_frame else ":"
    return f"{hours % 24:02d}:{minutes:02d}:{seconds:02d}{separator}{frames:02d}"
