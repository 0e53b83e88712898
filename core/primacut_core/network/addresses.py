"""The address guard, which keeps users' URLs from reaching private networks."""

import socket
from collections.abc import Collection
from ipaddress import IPv6Address, ip_address, ip_network

NAT64_NETWORK = ip_network("64:ff9b::/96")


class PrivateAddressError(Exception):
    def __init__(self, host: str) -> None:
        super().__init__(f"{host} has an address that is not public")


def resolve_allowed_addresses(host: str, private_hosts: Collection[str]) -> list[str]:
    """Resolve `host`. Unless it is in `private_hosts`, all of its addresses must be public."""
    results = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(result[4][0]) for result in results))
    is_listed = host.lower() in (name.lower() for name in private_hosts)
    if not is_listed and not all(map(_is_public, addresses)):
        raise PrivateAddressError(host)
    return addresses


def _is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        embedded = ip_address(address.packed[12:]) if address in NAT64_NETWORK else None
        if embedded := embedded or address.ipv4_mapped or address.sixtofour:
            return _is_public(str(embedded))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)
