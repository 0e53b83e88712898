"""Listing and printing users' file names."""

from pathlib import Path

from natsort import natsorted, ns

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".pjp", ".png", ".webp", ".avif", ".bmp"),
    *(".tif", ".tiff", ".exr", ".dpx", ".tga", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
)


def list_images(directory: Path) -> list[Path]:
    """The directory's image files in natural order, without hidden files."""
    paths = (
        path
        for path in directory.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and path.is_file()
    )
    return natsorted(paths, key=lambda path: (path.stem, path.name), alg=ns.IGNORECASE)


def make_printable(file_name: str) -> str:
    """Replace the surrogates of a name that is not valid Unicode, which JSON cannot hold."""
    return file_name.encode(errors="replace").decode()
