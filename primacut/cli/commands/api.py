"""`primacut api`."""

from primacut_service.server import run_server


def run_command(*, host: str, port: int) -> None:
    run_server(host=host, port=port)
