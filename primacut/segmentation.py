"""`primacut.segment`."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from primacut.interrupts import record_interrupts
from primacut.local import LocalJob, get_shared_loader
from primacut.masks import Mask, format_warning
from primacut.urls import download_video, is_url
from primacut_core.errors import PrimacutError
from primacut_core.schemas.local_options import load_prompts
from primacut_core.schemas.manifest import JobSummary, JobWarning
from primacut_core.schemas.options import EXPORT_OPTIONS, OPTION_SPECS, parse_options
from primacut_core.stages import TRACK
from primacut_worker.pipeline import Pipeline
from primacut_worker.pipeline.artifacts import JOB_INDEX_KEY, TIMELINE_KEY
from primacut_worker.pipeline.report import ReportBuilder

logger = logging.getLogger("primacut")


class MaskIterator(Iterator[Mask]):
    """Yields each frame's `Mask`. `warnings` and `summary` are set once it is exhausted."""

    def __init__(self, pipeline: Pipeline, resources: ExitStack) -> None:
        self.warnings: list[JobWarning] = []
        self.summary: JobSummary | None = None
        self._resources = resources
        self._records = pipeline.generate_records()
        store = pipeline.artifacts
        self._report = ReportBuilder(
            JOB_INDEX_KEY.load(store), TIMELINE_KEY.load(store), pipeline.options
        )
        self._is_closed = False

    def __next__(self) -> Mask:
        if self._is_closed:
            raise StopIteration
        try:
            with record_interrupts():
                record = next(self._records)
        except StopIteration:
            self.close()
            self.warnings, self.summary = self._report.warnings.to_list(), self._report.summary
            for warning in self.warnings:
                logger.warning("%s", format_warning(warning))
            raise
        except BaseException:
            self.close()
            raise
        self._report.add_record(record)
        return Mask.from_png(record.entry, record.png)

    def close(self) -> None:
        """Stop early, and release the source and the temporary files."""
        # Dropping the generator ends its decoding before the source is closed.
        self._records, self._is_closed = iter(()), True
        self._resources.close()

    __del__ = close


def segment(video: str | os.PathLike[str] | None = None, **options: Any) -> MaskIterator:
    """Analyze a video, and return an iterator that computes a mask for each frame.

    Args:
        video: A file, a directory of images, or an http(s) URL.
        options: The job options that determine the masks: `method`, `quality`, `objects`, `start`,
            `end`, `prompts`, `prompt_mode`, `keep_labels`, `dilation_pixels`, `allow_truncated`;
            and `source_url` in place of `video`. `prompts` is a list of dictionaries or the path
            of a JSON file; a prompt's `mask` is a path or a (height, width) array.

    Raises:
        PrimacutError: An option or the video is invalid.
    """
    for name, value in options.items():
        spec = OPTION_SPECS.get(name)
        if spec and value is not None and (spec.needs_server or name in EXPORT_OPTIONS):
            raise PrimacutError(
                "invalid_option", f"{name}: segment() only yields masks; use Client or the command"
            )
    parsed = parse_options(options | {"prompts": load_prompts(options.get("prompts"))})
    if (video is None) == (parsed.source_url is None):
        raise PrimacutError("invalid_option", "expected exactly one of video and source_url")
    with ExitStack() as resources:
        if parsed.source_url or is_url(video):
            directory = resources.enter_context(TemporaryDirectory(prefix="primacut-"))
            video = download_video(parsed.source_url or str(video), Path(directory))
        with record_interrupts():
            job = resources.enter_context(LocalJob(get_shared_loader(), Path(video or ""), parsed))
        for step in job.pipeline.generate_steps(TRACK):
            with record_interrupts():
                job.pipeline.run_step(step)
        return MaskIterator(job.pipeline, resources.pop_all())
