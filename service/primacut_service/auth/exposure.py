"""The start-up check that keeps a server without API keys off the network."""

from ipaddress import ip_address

from primacut_core.errors import PrimacutError
from primacut_core.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, settings: Settings) -> None:
    """Raise if `host` is reachable from other machines and requests need no authentication.

    In a container, the address on which the port is published takes precedence over `host`.
    """
    exposed_host = settings.published_host or host
    if not (settings.api_keys or settings.allow_keyless or is_loopback(exposed_host)):
        raise PrimacutError(
            "invalid_setting",
            f"anyone who can reach {exposed_host} could use this server: set PRIMACUT_API_KEYS, "
            "or PRIMACUT_ALLOW_KEYLESS=true to allow unauthenticated access",
        )
