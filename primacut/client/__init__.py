"""The Python client of a Primacut server."""

from primacut.client.client import Client
from primacut.client.transport import ServerError

__all__ = ["Client", "ServerError"]
