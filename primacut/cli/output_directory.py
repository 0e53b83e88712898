"""Publishing a result, so that it appears complete or not at all, and no file of the user is lost.

The result is written to a hidden directory, which then takes the output directory's name. Of the
previous directory, only the files that its manifest accounts for are deleted. The others move back.
"""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from primacut.cli.results import Result
from primacut_core.errors import PrimacutError
from primacut_core.schemas.manifest import MASKS_DIRECTORY

DESKTOP_FILE_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini"}


class OutputDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._target = path.resolve()  # A symbolic link stays, and its target is replaced.
        name = self._target.name
        prefix = f".{name[:50]}-{zlib.crc32(os.fsencode(name)):08x}"
        self.staging_path, self.scratch_path, self._previous_path, self._lock_path = (
            self._target.with_name(f"{prefix}.{suffix}")
            for suffix in ("partial", "scratch", "old", "lock")
        )

    def is_empty(self) -> bool:
        if not self._target.is_dir():
            return not self._target.exists()
        return all(path.name in DESKTOP_FILE_NAMES for path in self._target.iterdir())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other runs, and clean up after one that was killed."""
        self._target.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock_path).acquire(timeout=0)
        except Timeout:
            raise PrimacutError("result_exists", f"another run is writing {self.path}") from None
        with lock:
            try:
                self._clean_up()
                yield
            finally:
                self._clean_up()
                with suppress(OSError):
                    self._lock_path.unlink()

    def create_staging(self) -> None:
        self.staging_path.mkdir()
        self.scratch_path.mkdir()

    def check_replaceable(
        self, earlier: Result | None, new_names: Iterable[str], input_paths: Iterable[Path] = ()
    ) -> None:
        """Raise if replacing `earlier` with `new_names` would affect an input or a user's file.

        `new_names` are relative to the directory, and `input_paths` are resolved.
        """
        deleted_names = set(_list_deletable_names(earlier))
        for input_path in input_paths:
            if input_path.is_relative_to(self._target):
                name = input_path.relative_to(self._target).as_posix()
                if name in deleted_names or name == MASKS_DIRECTORY:
                    raise PrimacutError(
                        "result_exists",
                        f"the input {input_path} is part of the result in {self.path}; "
                        "choose another -o",
                    )
        conflicts = [
            name
            for name in new_names
            if name not in deleted_names and (self._target / name).exists(follow_symlinks=False)
        ]
        masks_path = self._target / MASKS_DIRECTORY
        if masks_path.exists(follow_symlinks=False) and not _is_real_directory(masks_path):
            conflicts.insert(0, MASKS_DIRECTORY)
        if conflicts:
            raise PrimacutError(
                "result_exists",
                f"{self.path / conflicts[0]} is not part of an earlier result, and the new result "
                "needs its name; move it first",
            )

    def publish(self, *, replace: bool) -> None:
        """Move the staged result into place. Without `replace`, an earlier result is an error."""
        staged = Result.load(self.staging_path)
        if staged is None:
            raise PrimacutError("internal_error", "the result has no readable manifest")
        self.check_replaceable(
            Result.load(self._target) if replace else None, staged.list_file_names()
        )
        if self._target.exists():
            shutil.copymode(self._target, self.staging_path)
            self._target.rename(self._previous_path)
        self.staging_path.rename(self._target)
        self._clean_up()

    def _clean_up(self) -> None:
        if self._previous_path.exists() and not self._target.exists():
            self._previous_path.rename(self._target)  # The swap was interrupted.
        elif self._previous_path.exists():
            for name in _list_deletable_names(Result.load(self._previous_path)):
                (self._previous_path / name).unlink()
            _merge_directory(self._previous_path, self._target)
        shutil.rmtree(self.staging_path, ignore_errors=True)
        shutil.rmtree(self.scratch_path, ignore_errors=True)


def _list_deletable_names(result: Result | None) -> list[str]:
    """The result's regular files. A result never has a link, so any link is the user's."""
    if result is None:
        return []
    has_masks = _is_real_directory(result.directory / MASKS_DIRECTORY)
    return [
        name
        for name in result.list_file_names()
        if (has_masks or not name.startswith(f"{MASKS_DIRECTORY}/"))
        and (result.directory / name).is_file(follow_symlinks=False)
    ]


def _is_real_directory(path: Path) -> bool:
    return path.is_dir(follow_symlinks=False)


def _merge_directory(source: Path, destination: Path) -> None:
    """Move each entry of `source` to `destination`, under a numbered name if its own is in use."""
    for path in list(source.iterdir()):
        if _is_real_directory(path) and _is_real_directory(destination / path.name):
            _merge_directory(path, destination / path.name)
            continue
        names = chain([path.name], (f"{path.stem} ({n}){path.suffix}" for n in count(2)))
        targets = (destination / name for name in names)
        path.rename(next(each for each in targets if not each.exists(follow_symlinks=False)))
    source.rmdir()
