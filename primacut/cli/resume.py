"""--resume: finding each video's earlier result by content, and what that result lacks."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from primacut.cli.inputs import Video, fold_name, generate_suffixes
from primacut.cli.option_flags import format_flag
from primacut.cli.results import Result, list_export_formats
from primacut_core.errors import PrimacutError
from primacut_core.names import make_printable
from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import MANIFEST_NAME
from primacut_core.schemas.options import Options

GeometryCheck = Callable[[Path, Result], bool]
"""Whether the video at a path has the result's frame size and frame count."""


class Assignment(NamedTuple):
    directory_name: str
    is_match: bool
    """Whether the directory holds a result of this video."""


class ResultMatcher:
    """Assigns output directories, so that a result stays with its video in any argument order."""

    def __init__(self, videos: Sequence[Video], root: Path, has_geometry: GeometryCheck) -> None:
        self._root, self._has_geometry = root, has_geometry
        self._assignments: dict[Video, Assignment] = {}
        self._videos_by_stem: dict[str, list[Video]] = defaultdict(list)
        for video in videos:
            self._videos_by_stem[fold_name(video.stem)].append(video)
        self._directory_names_by_stem: dict[str, list[str]] = defaultdict(list)
        for path in sorted(root.iterdir()) if root.is_dir() else []:
            stem = fold_name(path.name)
            if stem not in self._videos_by_stem:
                stem = re.sub(r"-\d+$", "", stem)
            self._directory_names_by_stem[stem].append(path.name)

    def get_assignment(self, video: Video) -> Assignment:
        if video not in self._assignments:
            self._assign_stem(fold_name(video.stem))
        return self._assignments[video]

    def _assign_stem(self, stem: str) -> None:
        videos = self._videos_by_stem[stem]
        loaded = (Result.load(self._root / name) for name in self._directory_names_by_stem[stem])
        results = [result for result in loaded if result]
        matches = self._match_by_digest(videos, results)
        for result in results:
            if result.header.source_digest is None:
                candidates = [video for video in videos if self._is_possible_source(video, result)]
                if len(candidates) == 1:
                    matches.setdefault(candidates[0], result)
        matched_names = {fold_name(result.directory.name) for result in matches.values()}
        suffixes = (
            suffix
            for suffix in generate_suffixes(stem, set(self._videos_by_stem))
            if stem + suffix not in matched_names
        )
        for video in videos:
            self._assignments[video] = (
                Assignment(matches[video].directory.name, is_match=True)
                if video in matches
                else Assignment(video.stem + next(suffixes), is_match=False)
            )

    def _match_by_digest(
        self, videos: Sequence[Video], results: Sequence[Result]
    ) -> dict[Video, Result]:
        results_by_digest = defaultdict(list)
        for result in results:
            if result.header.source_digest:
                results_by_digest[result.header.source_digest].append(result)
        matches = {}
        for video in videos if results_by_digest else []:
            # The cause is reported when the video's turn comes.
            with suppress(OSError, PrimacutError):
                video.check_exists()
                if candidates := results_by_digest.get(video.digest):
                    matches[video] = candidates.pop(0)
        return matches

    def _is_possible_source(self, video: Video, result: Result) -> bool:
        """For a manifest without a digest, as version 0.1 wrote them."""
        if video.path is None or result.header.source != make_printable(video.name):
            return False
        try:
            paths = [video.path, *(video.path.iterdir() if video.path.is_dir() else [])]
            manifest_path = result.directory / MANIFEST_NAME
            return not any(
                _is_changed_after(path, manifest_path) for path in paths
            ) and self._has_geometry(video.path, result)
        except OSError, PrimacutError:
            return False


def find_option_difference(result: Result, options: Options) -> str | None:
    """The flag of an option, other than the formats, that `result` has with another value."""
    earlier, requested = result.header.options.redact_for_manifest(), options.redact_for_manifest()
    names = (name for name in Options.model_fields if name != "formats")
    return next(
        (format_flag(name) for name in names if getattr(earlier, name) != getattr(requested, name)),
        None,
    )


def list_missing_exports(
    result: Result, options: Options, background_path: Path | None
) -> list[str]:
    """The requested formats that `result` lacks, or whose background file has since changed."""

    def is_current(format_name: str) -> bool:
        path = result.directory / FORMATS[format_name].file_name
        return result.has_export(format_name) and not (
            format_name == "composite"
            and background_path
            and _is_changed_after(background_path, path)
        )

    return [name for name in list_export_formats(options.formats) if not is_current(name)]


def _is_changed_after(path: Path, reference_path: Path) -> bool:
    # Moving another file to this name keeps its modification time, but updates its change time.
    status, reference = path.stat(), reference_path.stat()
    return status.st_mtime > reference.st_mtime or status.st_ctime > reference.st_ctime
