"""Running a job in this process, with a directory in place of the storage."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from primacut_core.digest import compute_source_digest
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import (
    MANIFEST_NAME,
    MASKS_DIRECTORY,
    ManifestHeader,
    format_mask_name,
)
from primacut_core.schemas.options import Options
from primacut_core.settings import load_settings
from primacut_core.stages import INDEX, compute_frames_done
from primacut_core.video.opening import open_path
from primacut_core.video.source import Source
from primacut_worker.exporters import ExportContext, write_export
from primacut_worker.pipeline import DirectoryStore, Pipeline
from primacut_worker.pipeline.loader import MethodLoader

type ReportProgress = Callable[[str, int, int | None], object]


@cache
def get_shared_loader() -> MethodLoader:
    """The loader that keeps this process's methods in memory between jobs."""
    return MethodLoader(load_settings())


def open_source(loader: MethodLoader, path: Path) -> Source:
    return open_path(path, loader.settings, threads=loader.decoder_threads)


class LocalJob(ExitStack):
    """An open source and its pipeline. Closing it deletes the intermediate artifacts.

    Args:
        path: A video file or an image directory.
        scratch_directory: Where the artifacts go; by default, the temporary directory.
        config: The method's config, in place of the preset that `options.quality` names.
    """

    def __init__(
        self,
        loader: MethodLoader,
        path: Path,
        options: Options,
        *,
        scratch_directory: Path | None = None,
        config: Any = None,
    ) -> None:
        super().__init__()
        self._path = path
        source = self.enter_context(closing(open_source(loader, path)))
        scratch = self.enter_context(TemporaryDirectory(prefix=".primacut-", dir=scratch_directory))
        store = DirectoryStore(Path(scratch))
        self.pipeline = Pipeline(loader, options, lambda: source, store, config=config)

    def write_masks(self, directory: Path, report_progress: ReportProgress) -> ManifestHeader:
        """Write `masks/` and the manifest."""
        pipeline, frame_counts, total_count = self.pipeline, Counter[str](), None

        def count_frame() -> None:
            frame_counts[step.stage.name] += 1
            completed_count = compute_frames_done(pipeline.options.method, frame_counts)
            report_progress("masks", completed_count, total_count)

        def write_member(name: str, parts: Iterable[bytes]) -> None:
            with (directory / name).open("wb") as file:
                file.writelines(parts)

        pipeline.on_frame = count_frame
        for step in pipeline.generate_steps():
            outcome = pipeline.run_step(step)
            if step.stage.scope == "video":
                total_count = outcome.frame_count
            if step.stage == INDEX:
                pipeline.source_digest = compute_source_digest(self._path)
        (directory / MASKS_DIRECTORY).mkdir()
        return pipeline.archive(write_member)

    def write_export(
        self,
        format_name: str,
        directory: Path,
        report_progress: ReportProgress,
        background_path: Path | None = None,
    ) -> None:
        """Write one format from the masks in `directory`. A failure leaves no file."""
        pipeline, frame_numbers = self.pipeline, count(1)
        total_count = pipeline.layout.expected_frame_count
        path = directory / FORMATS[format_name].file_name
        with ExitStack() as stack:
            background = None
            if background_path and format_name == "composite":
                background = open_source(pipeline.loader, background_path)
                stack.callback(background.close)
            context = ExportContext(
                manifest_path=directory / MANIFEST_NAME,
                read_mask=lambda index: (directory / format_mask_name(index)).read_bytes(),
                source=pipeline.source,
                read_frames=pipeline.read_frames,
                seek_point=pipeline.layout.chunks[0].seek_point,
                background=pipeline.options.background,
                background_source=background,
                thread_count=pipeline.loader.threads.count,
                on_frame=lambda: report_progress(format_name, next(frame_numbers), total_count),
            )
            shape = context.manifest.height, context.manifest.width
            stack.enter_context(pipeline.loader.threads.activate(shape))
            try:
                write_export(format_name, context, path)
            except BaseException:
                path.unlink(missing_ok=True)
                raise


def write_results(
    loader: MethodLoader,
    path: Path,
    options: Options,
    directory: Path,
    report_progress: ReportProgress,
    *,
    config: Any = None,
) -> ManifestHeader:
    """Write the masks, the manifest and every export. Raises at the first failure."""
    with LocalJob(loader, path, options, scratch_directory=directory, config=config) as job:
        header = job.write_masks(directory, report_progress)
        for format_name in options.formats[1:]:
            job.write_export(format_name, directory, report_progress)
    return header
