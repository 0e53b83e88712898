"""Blob storage: S3, or a local directory."""

from urllib.parse import urlsplit
from urllib.request import url2pathname

from primacut_core.errors import PrimacutError
from primacut_core.storage.base import Storage
from primacut_core.storage.local import LocalStorage


def open_storage(url: str | None) -> Storage:
    parts = urlsplit((url or "").strip(), allow_fragments=False)
    if parts.scheme == "s3" and parts.netloc:
        from primacut_core.storage.s3 import S3Storage  # boto3 is slow to import.

        return S3Storage(parts.netloc, parts.path.strip("/"))
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path.startswith("/"):
        return LocalStorage(url2pathname(parts.path))
    raise PrimacutError(
        "invalid_setting", "PRIMACUT_STORAGE_URL must be s3://bucket/prefix or file:///directory"
    )
