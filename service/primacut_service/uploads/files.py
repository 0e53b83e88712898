"""A request's file parts: streaming them to the storage, and probing them there."""

import hashlib
from typing import Any

from primacut_core.errors import PrimacutError, VideoError
from primacut_core.jobs.record import BackgroundFile
from primacut_core.storage.base import Upload
from primacut_core.video.info import VideoInfo
from primacut_service.dependencies import ApiContext


class IncomingFile:
    """Hashes what is written to it, and stores it under `key` unless that is None.

    `name` is None until a request has the part. All methods block.
    """

    def __init__(self, context: ApiContext, key: str | None = None) -> None:
        self.key, self._context = key, context
        self.name: str | None = None
        self.hash = hashlib.sha256()
        self._upload: Upload | None = None

    def start(self, name: str) -> None:
        self.name = name
        if self.key is not None:
            max_size = self._context.settings.max_upload_bytes
            self._upload = self._context.storage.start_upload(self.key, max_size=max_size)

    def write(self, data: bytes) -> None:
        self.hash.update(data)
        if self._upload is not None:
            self._upload.write(data)

    def commit(self) -> None:
        if self._upload is not None:
            self._upload.commit()
            self._upload = None

    def abort(self) -> None:
        """Discard an uncommitted upload. Never raises."""
        if self._upload is not None:
            self._upload.abort()
            self._upload = None


async def store_video(file: IncomingFile, context: ApiContext, owner: str) -> VideoInfo | None:
    """Commit and probe `file`; return None if the request did not have it."""
    key, name = file.key, file.name
    if key is None or name is None:
        return None

    def probe() -> VideoInfo:
        with context.storage.open(key) as stored_file:
            return context.prober.probe(stored_file, name)

    await context.limits.storage_writes.run(owner, file.commit)
    return await context.limits.probes.run(owner, probe)


async def store_background(
    file: IncomingFile, file_id: str, context: ApiContext, owner: str
) -> BackgroundFile | None:
    """As `store_video`, for an image or a video that was sent as `background_file`."""
    try:
        info = await store_video(file, context, owner)
    except VideoError as error:
        raise VideoError(error.code, f"background_file: {error.detail}") from None
    if info is None:
        return None
    return BackgroundFile(id=file_id, name=info.name, sha256=file.hash.hexdigest())


def add_background_name(values: dict[str, Any], file: IncomingFile) -> dict[str, Any]:
    """Return `values` with the option `background_file` set to the name of `file`, if it was sent.

    As a text field, the option can only be blank, which resets it in a child job.
    """
    text = values.get("background_file")
    if text is not None and str(text).strip():
        raise PrimacutError(
            "invalid_option",
            "background_file: send it as a file part, as `curl -F background_file=@IMAGE`",
        )
    return values | {"background_file": file.name} if file.name else values
