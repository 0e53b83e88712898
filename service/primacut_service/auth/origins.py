"""Protection against DNS rebinding and cross-site request forgery."""

from starlette.datastructures import Headers

from primacut_core.errors import PrimacutError
from primacut_service.auth.exposure import is_loopback


def require_loopback_host(headers: Headers) -> None:
    """A page can resolve its own domain to 127.0.0.1, but it cannot set the Host header."""
    host = headers.get("host", "")
    if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
        raise PrimacutError(
            "forbidden",
            "the Host header must be a loopback address, because PRIMACUT_API_KEYS is not set",
        )


def require_same_origin(headers: Headers) -> None:
    origin, fetch_site = headers.get("origin"), headers.get("sec-fetch-site")
    if fetch_site is not None:  # Unlike Origin, this works behind a proxy that rewrites Host.
        is_same_origin = fetch_site in ("same-origin", "none")
    else:
        is_same_origin = origin is None or origin.partition("://")[2] == headers.get("host")
    if not is_same_origin:
        raise PrimacutError("forbidden", "a cross-origin request needs a valid API key")
