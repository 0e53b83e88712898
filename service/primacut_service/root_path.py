"""Serving under a URL prefix (PRIMACUT_ROOT_PATH), whether or not the proxy strips it."""

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from primacut_core.errors import PrimacutError

# With one of these as the prefix, a path would not tell whether the proxy has stripped it.
ROUTE_PREFIXES = (
    "docs", "healthz", "jobs", "metrics", "readyz", "session", "uploads", "web", "webhook-secret",
)  # fmt: skip


class RootPathMiddleware:
    """Sets the scope as ASGI specifies: `path` always starts with `root_path`."""

    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root_path = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and self._root_path:
            path = scope["path"]
            if path == self._root_path:  # The page's relative URLs need the trailing slash.
                app = RedirectResponse(f"{path}/")
            elif not path.startswith(f"{self._root_path}/"):
                path = self._root_path + path
            scope = {**scope, "root_path": self._root_path, "path": path}
        await app(scope, receive, send)


def get_route_path(scope: Scope) -> str:
    """Return the request's path without the prefix."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


def check_root_path(root_path: str) -> None:
    if root_path.removeprefix("/").partition("/")[0] in ROUTE_PREFIXES:
        raise PrimacutError(
            "invalid_setting",
            f"PRIMACUT_ROOT_PATH: {root_path} starts with one of the API's own paths; "
            "use another prefix, such as /primacut",
        )
