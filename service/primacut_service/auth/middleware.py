"""Authenticates each request before any of its body is read."""

import hashlib
from dataclasses import dataclass
from urllib.parse import unquote

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings
from primacut_service.auth.origins import require_loopback_host, require_same_origin
from primacut_service.auth.sessions import COOKIE_NAME, Session, SessionStore
from primacut_service.problems import build_problem_response
from primacut_service.root_path import get_route_path

KEYLESS_OWNER = "local"
# The page names the owner that it shows, because another tab can replace the shared cookie.
EXPECTED_OWNER_HEADER = "Primacut-Owner"
HEALTH_PATHS = ("/healthz", "/readyz")
# These serve no user data.
PUBLIC_PATHS = ("/", "/docs", "/openapi.json", *HEALTH_PATHS)
PUBLIC_PREFIXES = ("/web/", "/static-offline-docs/")


@dataclass(frozen=True)
class Caller:
    owner: str
    session: Session | None = None


class AuthMiddleware:
    """Sets `request.state.caller`, or responds with 401 or 403."""

    def __init__(self, app: ASGIApp, settings: Settings, sessions: SessionStore) -> None:
        self._app, self._settings, self._sessions = app, settings, sessions
        # A lookup by hash takes no time that depends on how much of a key is correct.
        self._owners_by_key_hash = {
            _hash_key(api_key): owner for api_key, owner in settings.api_keys.items()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            request = HTTPConnection(scope)
            try:
                request.state.caller = await self._authenticate(request)
            except PrimacutError as error:
                app = build_problem_response(error)
        await app(scope, receive, send)

    async def _authenticate(self, request: HTTPConnection) -> Caller | None:
        path, is_keyless = get_route_path(request.scope), not self._settings.api_keys
        if is_keyless and not self._settings.allow_keyless and path not in HEALTH_PATHS:
            require_loopback_host(request.headers)
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_PREFIXES):
            return None
        api_key = get_bearer_key(request.headers)
        if is_keyless or not api_key:  # A browser attaches cookies by itself, but never a key.
            require_same_origin(request.headers)
        if is_keyless:
            return Caller(KEYLESS_OWNER)
        if (request.scope["method"], path) == ("DELETE", "/session") and not api_key:
            return None  # Signing out of an expired session succeeds.
        caller = await self._find_caller(api_key, request.cookies.get(COOKIE_NAME))
        if caller is None:
            raise PrimacutError(
                "unauthorized", "send a valid API key, as `Authorization: Bearer KEY`"
            )
        expected_owner = request.headers.get(EXPECTED_OWNER_HEADER)
        if caller.session and expected_owner and unquote(expected_owner) != caller.owner:
            raise PrimacutError(
                "unauthorized", f"the session's owner differs from {EXPECTED_OWNER_HEADER}"
            )
        return caller

    async def _find_caller(self, api_key: str, session_token: str | None) -> Caller | None:
        if api_key:
            owner = self._owners_by_key_hash.get(_hash_key(api_key))
            return Caller(owner) if owner else None
        if session_token and (
            session := await run_in_threadpool(self._sessions.get, session_token)
        ):
            return Caller(session.owner, session)
        return None


def get_bearer_key(headers: Headers) -> str:
    """Return the API key in the Authorization header, or an empty string."""
    scheme, _, api_key = headers.get("authorization", "").partition(" ")
    return api_key.strip() if scheme.lower() == "bearer" else ""


def _hash_key(api_key: str) -> bytes:
    return hashlib.sha256(api_key.encode()).digest()
