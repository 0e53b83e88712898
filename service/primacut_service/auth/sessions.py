"""Browser sessions: random tokens that expire, stored in Redis so that every API shares them."""

import hashlib
import hmac
import math
import secrets

from pydantic import BaseModel

from primacut_core.jobs.connection import translate_redis_errors
from primacut_core.jobs.store import JobStore

COOKIE_NAME = "primacut_session"


class Session(BaseModel):
    owner: str
    expires_at: float
    key_signature: str
    """Binds the session to the API key that created it: removing the key ends the session."""


class SessionStore:
    """Redis holds only the hash of a token, so a copy of its data authenticates nobody."""

    def __init__(self, store: JobStore) -> None:
        self._store, self._settings = store, store.settings

    @translate_redis_errors()
    def create(self, api_key: str) -> str:
        """Return the token of a new session for the owner of `api_key`."""
        token, lifetime = secrets.token_urlsafe(32), self._settings.session_seconds
        session = Session(
            owner=self._settings.api_keys[api_key],
            expires_at=self._store.get_time() + lifetime,
            key_signature=_sign_token(api_key, token),
        )
        self._store.redis.set(
            _format_redis_key(token), session.model_dump_json(), px=math.ceil(lifetime * 1000)
        )
        return token

    @translate_redis_errors()
    def get(self, token: str) -> Session | None:
        """Return the session, or None if it is unknown, expired or deleted."""
        stored = self._store.redis.get(_format_redis_key(token))
        if stored is None:
            return None
        session = Session.model_validate_json(stored)
        has_valid_key = any(
            hmac.compare_digest(_sign_token(api_key, token), session.key_signature)
            for api_key, owner in self._settings.api_keys.items()
            if owner == session.owner
        )
        return session if has_valid_key else None

    @translate_redis_errors()
    def delete(self, token: str) -> None:
        self._store.redis.delete(_format_redis_key(token))


def _format_redis_key(token: str) -> str:
    return f"primacut:session:{hashlib.sha256(token.encode()).hexdigest()}"


def _sign_token(api_key: str, token: str) -> str:
    return hmac.digest(api_key.encode(), token.encode(), "sha256").hex()
