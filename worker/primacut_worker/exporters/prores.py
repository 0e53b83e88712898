"""`prores`: ProRes 4444 with straight alpha."""

from pathlib import Path

from primacut_worker.exporters.alpha import render_straight_rgba
from primacut_worker.exporters.context import ExportContext
from primacut_worker.exporters.encoding import EncoderConfig, write_video

PRORES = EncoderConfig(
    container="mov",
    codec="prores_ks",
    pixel_format="yuva444p10le",
    # A fixed quantizer avoids the encoder's slow search for one.
    options={"profile": "4444", "vendor": "apl0", "flags": "+qscale", "global_quality": "472"},
    max_side_length=65534,
    thread_bytes_per_pixel=24,
)


def write_prores(context: ExportContext, path: Path) -> None:
    write_video(context, path, PRORES, render_straight_rgba)
