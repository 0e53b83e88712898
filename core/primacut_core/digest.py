"""The content digest that identifies a source in a manifest."""

import hashlib
import os
from pathlib import Path

from primacut_core.names import list_images


def format_source_digest(sha256_hex: str) -> str:
    return f"sha256:{sha256_hex}"


def compute_source_digest(path: Path) -> str:
    """Return `sha256:HEX` of a file's bytes, or of the names and bytes of a directory's images."""
    if not path.is_dir():
        return format_source_digest(_hash_file(path))
    digest = hashlib.sha256()
    for image_path in list_images(path):
        digest.update(os.fsencode(image_path.name) + b"\0" + _hash_file(image_path).encode())
    return format_source_digest(digest.hexdigest())


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
