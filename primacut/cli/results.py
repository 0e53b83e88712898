"""The result in an output directory: its manifest, and the files that the manifest accounts for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from primacut_core.schemas.formats import FORMATS
from primacut_core.schemas.manifest import (
    MANIFEST_NAME,
    ManifestHeader,
    format_mask_name,
    serialize_manifest,
    stream_manifest,
)


@dataclass(frozen=True)
class Result:
    directory: Path
    header: ManifestHeader
    frame_indices: list[int]

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """None if `directory` has no readable manifest."""
        try:
            with (directory / MANIFEST_NAME).open("rb") as file:
                header, entries = stream_manifest(file)
                return cls(directory, header, [entry.index for entry in entries])
        except OSError, ValidationError:
            return None

    @property
    def export_formats(self) -> list[str]:
        return list_export_formats(self.header.options.formats)

    def list_file_names(self) -> Iterator[str]:
        """The paths that it accounts for, relative to `directory`, with the manifest last."""
        yield from map(format_mask_name, self.frame_indices)
        yield from (FORMATS[name].file_name for name in self.export_formats)
        yield MANIFEST_NAME

    def has_all_masks(self) -> bool:
        return all(self._has_file(format_mask_name(index)) for index in self.frame_indices)

    def has_export(self, format_name: str) -> bool:
        return format_name in self.export_formats and self._has_file(FORMATS[format_name].file_name)

    def _has_file(self, name: str) -> bool:
        path = self.directory / name
        return path.is_file() and path.stat().st_size > 0


def list_export_formats(formats: Collection[str]) -> list[str]:
    """The formats that have a file beside the masks."""
    return [name for name in formats if name != "masks" and name in FORMATS]


def set_manifest_formats(directory: Path, export_formats: Collection[str]) -> None:
    """Make the manifest list exactly these exports, so that it accounts for no other file."""
    path, formats = directory / MANIFEST_NAME, ["masks", *export_formats]
    temporary_path = path.with_suffix(".partial")
    with path.open("rb") as file:
        header, entries = stream_manifest(file)
        if header.options.formats == formats:
            return
        header.options = header.options.model_copy(update={"formats": formats})
        lines = (entry.model_dump_json().encode() for entry in entries)
        with temporary_path.open("wb") as temporary_file:
            temporary_file.writelines(serialize_manifest(header, lines))
    temporary_path.replace(path)
