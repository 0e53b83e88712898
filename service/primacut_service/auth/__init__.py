"""Authentication: API keys, browser sessions, and the checks that protect a keyless server."""
