"""Operator settings, read from PRIMACUT_* variables. docs/deployment.md describes each."""

import base64
import re
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_cache_path
from pydantic import BeforeValidator, ByteSize, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from primacut_core.errors import PrimacutError
from primacut_core.schemas.formats import METHODS
from primacut_core.schemas.options import format_validation_error

PREFIX = "PRIMACUT_"


def _split_entries(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [entry.strip() for entry in value.split(",") if entry.strip()]


def _parse_api_keys(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    owners: dict[str, str] = {}
    for number, entry in enumerate(_split_entries(value), 1):
        owner, _, key = (part.strip() for part in entry.partition(":"))
        if not owner or not re.fullmatch(r"[!-~]+", key):
            raise ValueError(f"entry {number} is not owner:key, with a key of visible ASCII")
        if owners.setdefault(key, owner) != owner:
            raise ValueError(f"entry {number} has another owner's key")
    if not owners:
        raise ValueError("it is set, but holds no owner:key entry")
    return owners


def _parse_methods(value: Any) -> list[str]:
    methods = [method.lower() for method in _split_entries(value)]
    if not methods or not set(methods) <= set(METHODS):
        raise ValueError(f"expected a comma-separated subset of {', '.join(METHODS)}")
    return methods


def _normalize_root_path(value: str) -> str:
    return f"/{value.strip().strip('/')}".rstrip("/")


HostList = Annotated[list[str], NoDecode, BeforeValidator(_split_entries)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    device: Annotated[str, BeforeValidator(lambda value: value.strip().lower())] = Field(
        default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$"
    )
    threads: int | None = Field(default=None, ge=1)
    worker_processes: int | None = Field(default=None, ge=1)
    methods: Annotated[list[str], NoDecode, BeforeValidator(_parse_methods)] = list(METHODS)
    trunk_dir: Path | None = None
    cache_dir: Path | None = None

    max_frame_pixels: int = Field(default=8192 * 8192, ge=1)
    max_duration_seconds: float = Field(default=12 * 3600, gt=0)
    max_upload_bytes: ByteSize = ByteSize(20 * 10**9)
    max_open_jobs: int = Field(default=1000, ge=1)

    redis_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = None
    lease_seconds: float = Field(default=15, ge=1)
    max_attempts: int = Field(default=3, ge=1)
    upload_idle_seconds: float = Field(default=120, ge=1)
    download_idle_seconds: float = Field(default=120, ge=1)
    probe_memory_bytes: ByteSize = ByteSize(2**30)
    probe_timeout_seconds: float = Field(default=30, gt=0)
    alive_file: Path | None = None
    retention_seconds: float | None = Field(default=None, gt=0)

    api_keys: Annotated[dict[str, str], NoDecode, BeforeValidator(_parse_api_keys)] = Field(
        default={}, repr=False
    )
    session_seconds: float = Field(default=7 * 24 * 3600, ge=1)
    root_path: Annotated[str, BeforeValidator(_normalize_root_path)] = ""
    published_host: str | None = None
    allow_keyless: bool = False
    webhook_secret: SecretStr | None = None
    webhook_private_hosts: HostList = []
    source_private_hosts: HostList = []

    @property
    def cache_directory(self) -> Path:
        return self.cache_dir or user_cache_path("primacut")

    @field_validator("webhook_secret")
    @classmethod
    def _validate_webhook_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None:
            encoded = secret.get_secret_value().removeprefix("whsec_")
            try:
                is_long_enough = len(base64.b64decode(encoded, validate=True)) >= 24
            except ValueError:
                is_long_enough = False
            if not is_long_enough:
                raise ValueError(
                    "expected at least 24 bytes in base64, as from `openssl rand -base64 32`"
                )
        return secret


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        raise PrimacutError(
            "invalid_setting", format_validation_error(error, prefix=PREFIX)
        ) from None
