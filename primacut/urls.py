"""Videos that are named by a URL.

These requests have no address guard: like curl, they act for the user who runs the program.
"""

import os
from collections.abc import Callable
from pathlib import Path

import httpx

from primacut_core.errors import PrimacutError
from primacut_core.network.download import download_url, get_url_file_name
from primacut_core.schemas.options import parse_option_values
from primacut_core.settings import load_settings

MAX_FILE_NAME_BYTES = 255


def is_url(video: object) -> bool:
    return isinstance(video, str) and video.strip().lower().startswith(("http://", "https://"))


def parse_url_file_name(url: str) -> str:
    """The video's name. Raises `PrimacutError` if `url` is invalid."""
    try:
        name = get_url_file_name(parse_option_values({"source_url": url})["source_url"])
    except httpx.InvalidURL, UnicodeError:
        raise PrimacutError("invalid_option", "source_url: the URL is invalid") from None
    return name.encode()[-MAX_FILE_NAME_BYTES:].decode(errors="ignore")


def download_video(
    url: str, directory: Path, on_progress: Callable[[int], object] = lambda _: None
) -> Path:
    """Download into `directory`, under the URL's file name. `on_progress` takes a byte count."""
    path = directory / parse_url_file_name(url)
    path.touch()
    download_url(
        url.strip(),
        lambda: path.open("wb"),
        load_settings(),
        private_hosts=None,
        on_progress=lambda: on_progress(path.stat().st_size),
    )
    return path


def compute_url_digest(url: str) -> str:
    """The source digest of the URL's content, which is downloaded but not stored."""
    return download_url(
        url, lambda: Path(os.devnull).open("wb"), load_settings(), private_hosts=None
    )
