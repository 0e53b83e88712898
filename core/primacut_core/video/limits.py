"""Limits on frame size and duration."""

from primacut_core.errors import VideoError
from primacut_core.settings import Settings


def check_frame_size(width: int, height: int, settings: Settings) -> None:
    if width * height > settings.max_frame_pixels:
        raise VideoError(
            "frame_too_large",
            f"the frame size {width}x{height} exceeds the limit of "
            f"{settings.max_frame_pixels:,} pixels (PRIMACUT_MAX_FRAME_PIXELS)",
        )


def check_duration(seconds: float, settings: Settings) -> None:
    if seconds > settings.max_duration_seconds:
        raise VideoError(
            "video_too_long",
            f"the duration {seconds:.0f} s exceeds the limit of "
            f"{settings.max_duration_seconds:g} s (PRIMACUT_MAX_DURATION_SECONDS)",
        )


def get_decoder_options(settings: Settings) -> dict[str, str]:
    """Decoders count their padding in `max_pixels`; `check_frame_size` is the exact check."""
    return {"max_pixels": str(min(settings.max_frame_pixels * 5 // 4 + 2**17, 2**31 - 1))}
