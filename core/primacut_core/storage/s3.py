"""Storage on S3, or on an S3-compatible server."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, EndpointConnectionError
from urllib3.exceptions import HTTPError

from primacut_core.errors import PrimacutError
from primacut_core.storage.base import (
    MissingObjectError,
    ProgressCallback,
    Storage,
    StorageFullError,
    StorageUnavailableError,
    Upload,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

MIN_PART_BYTES = 8 * 2**20
MAX_PART_COUNT = 10_000
UPLOAD_RETRY_DELAYS_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15)
STORAGE_FULL_CODES = ("QuotaExceeded", "InsufficientStorage", "XMinioStorageFull", "507")
DEFAULT_CONFIG = Config(
    signature_version="s3v4",
    # Several S3-compatible stores cannot read boto3's default checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    connect_timeout=2,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
)
# `connect_timeout` also limits each write of a request body. `_S3Upload` does its own retries.
UPLOAD_CONFIG = DEFAULT_CONFIG.merge(
    Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": 1})
)


class S3Storage(Storage):
    def __init__(self, bucket: str, prefix: str) -> None:
        session = boto3.Session()
        self._client = session.client("s3", config=DEFAULT_CONFIG)
        self._client.meta.events.register("before-sign.s3.DeleteObjects", _add_content_md5)
        self._upload_client = session.client("s3", config=UPLOAD_CONFIG)
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""

    def check(self) -> None:
        with _translate_errors():
            try:
                self._client.head_bucket(Bucket=self._bucket)
            except ClientError as error:
                if _get_error_code(error) not in ("404", "NoSuchBucket"):
                    raise
                self._create_bucket()

    def start_upload(self, key: str, max_size: int = 0) -> Upload:
        part_size = max(MIN_PART_BYTES, -(-max_size // MAX_PART_COUNT))
        return _S3Upload(self._upload_client, self._locate(key), part_size)

    def get_size(self, key: str) -> int:
        with _translate_errors(read_key=key):
            return self._client.head_object(**self._locate(key))["ContentLength"]

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        if start == stop:
            return b""
        arguments = self._locate(key)
        if start or stop:
            arguments["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
        with _translate_errors(read_key=key):
            return self._client.get_object(**arguments)["Body"].read()

    def copy(self, source_key: str, target_key: str, on_progress: ProgressCallback) -> None:
        source: Any = self._locate(source_key)
        with _translate_errors(read_key=source_key):
            self._client.copy(source, **self._locate(target_key), Callback=lambda _: on_progress())

    def list_prefixes(self, prefix: str) -> Iterator[str]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=f"{self._prefix}{prefix}/", Delimiter="/"
        )
        with _translate_errors():
            for page in pages:
                for entry in page.get("CommonPrefixes", []):
                    yield entry["Prefix"].split("/")[-2]

    def delete(self, prefix: str) -> None:
        full_prefix = f"{self._prefix}{prefix}/"
        with _translate_errors():
            self._delete_objects(full_prefix)
            try:
                self._abort_uploads(full_prefix)
            except ClientError as error:
                # Listing and aborting uploads are IAM actions of their own, and optional here.
                if _get_error_code(error) not in ("AccessDenied", "NotImplemented"):
                    raise

    def _delete_objects(self, full_prefix: str) -> None:
        paginator = self._client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=full_prefix):
            if keys := [entry["Key"] for entry in page.get("Contents", [])]:
                response = self._client.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": [{"Key": key} for key in keys]}
                )
                if errors := response.get("Errors"):  # Reported inside a 200 response.
                    raise StorageUnavailableError(errors[0].get("Code", "delete failed"))

    def _abort_uploads(self, full_prefix: str) -> None:
        paginator = self._client.get_paginator("list_multipart_uploads")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=full_prefix):
            for upload in page.get("Uploads", []):
                with suppress(self._client.exceptions.NoSuchUpload):
                    self._client.abort_multipart_upload(
                        Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    def _create_bucket(self) -> None:
        region = self._client.meta.region_name
        arguments: dict[str, Any] = {}
        if region not in (None, "us-east-1", "aws-global"):
            arguments["CreateBucketConfiguration"] = {"LocationConstraint": region}
        with suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self._bucket, **arguments)

    def _locate(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}


class _S3Upload:
    """One PutObject for a small object; otherwise a multipart upload.

    All parts but the last have exactly `part_size` bytes, as Cloudflare R2 requires.
    """

    def __init__(self, client: S3Client, location: dict[str, Any], part_size: int) -> None:
        self._client, self._location, self._part_size = client, location, part_size
        self._buffer = bytearray()
        self._parts: list[CompletedPartTypeDef] = []
        self._upload_id = ""

    def write(self, data: bytes, /) -> int:
        self._buffer += data
        while len(self._buffer) >= self._part_size:
            self._send_part()
        return len(data)

    def commit(self) -> None:
        if not self._upload_id:
            self._call_with_retries(self._client.put_object, Body=bytes(self._buffer))
            return
        if self._buffer:
            self._send_part()
        self._call_with_retries(
            self._client.complete_multipart_upload,
            UploadId=self._upload_id,
            MultipartUpload={"Parts": self._parts},
        )

    def abort(self) -> None:
        if self._upload_id:
            with suppress(PrimacutError), _translate_errors():
                self._client.abort_multipart_upload(**self._location, UploadId=self._upload_id)

    def _send_part(self) -> None:
        if not self._upload_id:
            response = self._call_with_retries(self._client.create_multipart_upload)
            self._upload_id = response["UploadId"]
        part_number = len(self._parts) + 1
        body, self._buffer = self._buffer, self._buffer[self._part_size :]
        del body[self._part_size :]
        response = self._call_with_retries(
            self._client.upload_part, UploadId=self._upload_id, PartNumber=part_number, Body=body
        )
        self._parts.append({"PartNumber": part_number, "ETag": response["ETag"]})

    def _call_with_retries(self, operation: Callable[..., Any], **arguments: Any) -> Any:
        with _translate_errors():
            for delay in UPLOAD_RETRY_DELAYS_SECONDS:
                try:
                    return operation(**self._location, **arguments)
                except (ClientError, BotoCoreError, HTTPError) as error:
                    if not self._is_retryable(error):
                        raise
                time.sleep(delay)
            return operation(**self._location, **arguments)

    def _is_retryable(self, error: Exception) -> bool:
        if isinstance(error, ClientError):
            code = _get_error_code(error)
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            is_transient = status >= 500 or status in (408, 429) or code == "RequestTimeout"
            return is_transient and code not in STORAGE_FULL_CODES
        # Report an outage immediately unless that would discard parts that were already sent.
        return bool(self._parts) or not isinstance(error, EndpointConnectionError)


def _add_content_md5(request: Any, **_: object) -> None:
    """boto3 sends only a CRC32, which older S3-compatible stores reject."""
    digest = hashlib.md5(request.data, usedforsecurity=False).digest()
    del request.headers["Content-MD5"]  # Set by an earlier attempt.
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _get_error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def _translate_errors(read_key: str | None = None) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = _get_error_code(error)
        if read_key and code in ("NoSuchKey", "404"):
            raise MissingObjectError(read_key) from error
        if code in STORAGE_FULL_CODES:
            raise StorageFullError from error
        raise StorageUnavailableError(f"{error.operation_name} returned {code}") from error
    except (BotoCoreError, HTTPError) as error:
        raise StorageUnavailableError(type(error).__name__) from error
