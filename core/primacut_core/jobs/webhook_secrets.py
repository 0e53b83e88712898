"""Per-owner webhook secrets, so that one owner cannot forge calls to another's endpoint."""

import base64
import hmac

from primacut_core.jobs.record import JobRecord
from primacut_core.settings import Settings

SECRET_PREFIX = "whsec_"


def derive_webhook_secret(settings: Settings, owner: str) -> str | None:
    """Return the secret that `owner` may fetch; None without API keys or a master secret."""
    return _derive_secret(settings, owner) if settings.api_keys else None


def get_signing_secret(settings: Settings, record: JobRecord) -> str | None:
    """Return the secret for this job's webhook. The record decides: workers have no API keys."""
    if record.uses_owner_secret or settings.webhook_secret is None:
        return _derive_secret(settings, record.owner)
    return settings.webhook_secret.get_secret_value()


def _derive_secret(settings: Settings, owner: str) -> str | None:
    if settings.webhook_secret is None:
        return None
    master = base64.b64decode(
        settings.webhook_secret.get_secret_value().removeprefix(SECRET_PREFIX)
    )
    digest = hmac.digest(master, f"primacut webhook secret:{owner}".encode(), "sha256")
    return SECRET_PREFIX + base64.b64encode(digest).decode()
