"""Progress on stderr: a bar on a terminal, and a periodic line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from primacut.interrupts import raise_if_interrupted

ReportProgress = Callable[[str, int, int | None], None]
"""Takes the stage's name, the count of completed units, and their total if it is known."""

LOG_INTERVAL_SECONDS = 30
DOWNLOAD_STAGE = "downloading"


@contextmanager
def show_progress(name: str) -> Iterator[ReportProgress]:
    current_stage, last_log_time = "", time.monotonic()
    bar = tqdm(desc=name, unit="frame", leave=False, disable=None, smoothing=0.05)

    def report_progress(stage: str, completed_count: int, total_count: int | None) -> None:
        nonlocal current_stage, last_log_time
        raise_if_interrupted()
        unit = "MB" if stage == DOWNLOAD_STAGE else "frame"
        if bar.disable:
            if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                print(f"{name}: {stage} {completed_count}/{total_count or '?'}", file=sys.stderr)
            return
        if stage != current_stage:
            current_stage, bar.unit = stage, unit
            bar.set_description(f"{name}: {stage}", refresh=False)
            bar.reset(total_count)
        bar.total = total_count
        bar.update(completed_count - bar.n)

    with bar:
        yield report_progress


def show_model_logs() -> None:
    """Print the models' messages, which explain a slow first run."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("primacut_models").setLevel(logging.INFO)
