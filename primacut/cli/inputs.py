"""The VIDEO arguments of `primacut segment`, and the names of their output directories."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path, PurePath

from primacut.urls import compute_url_digest, is_url, parse_url_file_name
from primacut_core.digest import compute_source_digest
from primacut_core.errors import PrimacutError
from primacut_core.schemas.option_values import redact_url

# Leaves room for a suffix within the usual limit of 255 bytes.
MAX_STEM_BYTES = 245


@dataclass(frozen=True, eq=False)
class Video:
    """A file or an image directory (`path`), a `url`, or with neither the parent job's video."""

    name: str
    path: Path | None = None
    url: str | None = None

    @classmethod
    def from_argument(cls, argument: str) -> Video:
        if is_url(argument):
            return cls(parse_url_file_name(argument), url=argument.strip())
        path = Path(argument)
        return cls(path.resolve().name if path.is_dir() else path.name, path)

    def __str__(self) -> str:
        return redact_url(self.url) if self.url else str(self.path or self.name)

    @property
    def stem(self) -> str:
        is_directory = self.path is not None and self.path.is_dir()
        stem = self.name if is_directory else PurePath(self.name).stem
        while len(os.fsencode(stem)) > MAX_STEM_BYTES:
            stem = stem[:-1]
        return stem if stem.strip(".") else "video"

    def check_exists(self) -> None:
        if self.path and not (self.path.is_file() or self.path.is_dir()):
            raise PrimacutError("not_found", "no such file or directory")

    @cached_property
    def digest(self) -> str:
        """The `source_digest` that a manifest of this video has. Reads or downloads all of it."""
        return compute_source_digest(self.path) if self.path else compute_url_digest(str(self.url))


def assign_directory_names(stems: Sequence[str]) -> list[str]:
    """Each stem, with -2, -3 and so on after the later ones of those that are equal."""
    reserved = set(map(fold_name, stems))
    suffix_generators: dict[str, Iterator[str]] = {}
    return [
        stem
        + next(suffix_generators.setdefault(fold_name(stem), generate_suffixes(stem, reserved)))
        for stem in stems
    ]


def generate_suffixes(stem: str, reserved: set[str]) -> Iterator[str]:
    """Yield "", "-2", "-3" and so on, but for those that would give a `reserved` folded name."""
    yield ""
    yield from (f"-{n}" for n in count(2) if fold_name(f"{stem}-{n}") not in reserved)


def fold_name(name: str) -> str:
    """Equal for file names that macOS and Windows treat as the same."""
    return unicodedata.normalize("NFC", name).casefold()
