"""Running `primacut segment` on each video in turn."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from primacut.cli.inputs import Video, assign_directory_names
from primacut.cli.output_directory import OutputDirectory
from primacut.cli.progress import show_progress
from primacut.cli.results import Result, list_export_formats, set_manifest_formats
from primacut.cli.resume import (
    Assignment,
    ResultMatcher,
    find_option_difference,
    list_missing_exports,
)
from primacut.cli.runner import Runner, Task
from primacut.interrupts import raise_if_interrupted
from primacut.masks import format_warning
from primacut_core.errors import PrimacutError
from primacut_core.names import make_printable
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import MASKS_DIRECTORY
from primacut_core.schemas.options import Options

MAX_PRINTED_WARNINGS = 10


@dataclass
class Batch:
    videos: Sequence[Video]
    root: Path
    options: Options
    background_path: Path | None
    runner: Runner
    overwrite: bool
    resume: bool

    def run_videos(self) -> bool:
        """Return whether every video succeeded. One failure does not stop the others."""
        names = assign_directory_names([video.stem for video in self.videos])
        matcher = ResultMatcher(self.videos, self.root, self.runner.has_geometry)
        is_successful = True
        for video, name in zip(self.videos, names, strict=True):
            try:
                video.check_exists()
                assignment = (
                    matcher.get_assignment(video) if self.resume else Assignment(name, False)
                )
                output = OutputDirectory(self.root / assignment.directory_name)
                with output.lock():
                    is_successful &= self._run_video(video, output, is_match=assignment.is_match)
            except Exception as error:
                raise_if_interrupted()
                is_successful = False
                _print_line(video, f"failed: {_describe_error(error)}")
        return is_successful

    @cached_property
    def _input_paths(self) -> list[Path]:
        paths = [self.background_path, *(video.path for video in self.videos)]
        return [path.resolve() for path in paths if path]

    def _run_video(self, video: Video, output: OutputDirectory, *, is_match: bool) -> bool:
        start_time = time.monotonic()
        earlier = Result.load(output.path)
        if self.resume and not is_match and earlier and earlier.header.source_digest:
            # The matcher may have missed a result that `lock` recovered, or an unreadable video.
            is_match = earlier.header.source_digest == video.digest
        missing_exports = None
        if self._check_resumable(output, earlier, is_match=is_match) and earlier:
            missing_exports = list_missing_exports(earlier, self.options, self.background_path)
            if not missing_exports:
                _print_line(video, f"already in {output.path}")
                return True
        new_names = [FORMATS[name].file_name for name in list_export_formats(self.options.formats)]
        output.check_replaceable(earlier, new_names, self._input_paths if earlier else ())
        output.create_staging()
        if earlier and missing_exports:
            _stage_earlier_result(earlier, output.staging_path, missing_exports)
        with show_progress(make_printable(output.path.name)) as report_progress:
            outcome = self.runner.run_task(
                Task(
                    video,
                    output.staging_path,
                    output.scratch_path,
                    report_progress,
                    missing_exports,
                )
            )
        raise_if_interrupted()
        result = _record_exports(output.staging_path)
        output.publish(replace=earlier is not None or self.overwrite)
        _print_warnings(video, result, output.path)
        for name, error in outcome.export_errors.items():
            _print_line(video, f"format {name} failed: {_describe_error(error)}")
        job = f" (job {outcome.job_id})" if outcome.job_id else ""
        _print_line(
            video, f"written to {output.path} in {time.monotonic() - start_time:.1f} s{job}"
        )
        return not outcome.export_errors

    def _check_resumable(
        self, output: OutputDirectory, earlier: Result | None, *, is_match: bool
    ) -> bool:
        """Whether `earlier`'s masks are still valid. Raises if they are not, and must be kept."""
        if earlier is None:
            if output.is_empty():
                return False
            cause = "exists and is not a Primacut result; choose another -o"
        elif not self.resume:
            cause = "exists; add --overwrite or --resume"
        elif not is_match:
            cause = (
                "holds the result of a video with other content"
                if earlier.header.source_digest
                else "holds a result with no source_digest that cannot be matched to this video"
            ) + "; add --overwrite to replace it"
        elif flag := find_option_difference(earlier, self.options):
            cause = f"holds a result with another {flag}; add --overwrite to replace it"
        elif (has_all_masks := earlier.has_all_masks()) and (
            self.runner.can_reuse_masks
            or not list_missing_exports(earlier, self.options, self.background_path)
        ):
            return True
        elif unrequested := set(earlier.export_formats) - set(self.options.formats):
            cause = (
                f"lacks {'an export' if has_all_masks else 'a mask'}, and computing it again would "
                f"delete its format {min(unrequested)}; add that --format, or --overwrite"
            )
        else:
            return False
        if earlier and self.overwrite:
            return False
        raise PrimacutError("result_exists", f"{output.path} {cause}")


def _stage_earlier_result(earlier: Result, directory: Path, missing_exports: Sequence[str]) -> None:
    (directory / MASKS_DIRECTORY).mkdir()
    skipped_names = {FORMATS[name].file_name for name in missing_exports}
    for name in earlier.list_file_names():
        if name not in skipped_names and (earlier.directory / name).is_file():
            try:
                os.link(earlier.directory / name, directory / name)
            except OSError:  # exFAT has no hard links.
                shutil.copy2(earlier.directory / name, directory / name)


def _record_exports(directory: Path) -> Result:
    """Make the staged manifest list the exports that exist, and return the result."""
    result = Result.load(directory)
    if result is None:
        raise PrimacutError("internal_error", "the result has no readable manifest")
    names = list_export_formats(dict.fromkeys([*result.export_formats, *FORMATS]))
    set_manifest_formats(
        directory, [name for name in names if (directory / FORMATS[name].file_name).exists()]
    )
    return result


def _print_warnings(video: Video, result: Result, directory: Path) -> None:
    warnings = result.header.warnings
    # The first warning of each code is always printed.
    first_warnings = {warning.code: warning for warning in reversed(warnings)}
    printed = [
        warning
        for index, warning in enumerate(warnings)
        if index < MAX_PRINTED_WARNINGS or warning is first_warnings[warning.code]
    ]
    for warning in printed:
        _print_line(video, f"warning: {format_warning(warning)}")
    if omitted_count := len(warnings) - len(printed):
        _print_line(video, f"warning: {omitted_count} more in {directory / 'manifest.json'}")


def _describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, PrimacutError | OSError) else repr(error)


def _print_line(video: Video, text: str) -> None:
    print(make_printable(f"{video}: {text}"), file=sys.stderr)
