"""The caller's browser session and webhook secret."""

from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from primacut_core.errors import PrimacutError
from primacut_core.jobs.webhook_secrets import derive_webhook_secret
from primacut_service.auth.middleware import Caller, get_bearer_key
from primacut_service.auth.sessions import COOKIE_NAME
from primacut_service.dependencies import Context, Owner

router = APIRouter(tags=["account"])


class SessionInfo(BaseModel):
    owner: str
    keyed: bool
    expires_at: datetime | None


class WebhookSecret(BaseModel):
    secret: str


@router.post("/session", status_code=204, include_in_schema=False)
def create_session(request: Request, response: Response, context: Context) -> None:
    """Exchange an API key for a cookie, since video elements and links cannot send a header."""
    api_key, settings = get_bearer_key(request.headers), context.settings
    if api_key not in settings.api_keys:  # The server is keyless, or the cookie is already valid.
        return
    if previous_token := request.cookies.get(COOKIE_NAME):
        context.sessions.delete(previous_token)
    response.set_cookie(
        COOKIE_NAME,
        context.sessions.create(api_key),
        path=settings.root_path or "/",
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
        samesite="strict",
    )


@router.get("/session", include_in_schema=False)
async def get_session(request: Request, context: Context) -> SessionInfo:
    caller: Caller = request.state.caller
    return SessionInfo(
        owner=caller.owner,
        keyed=bool(context.settings.api_keys),
        expires_at=caller.session and datetime.fromtimestamp(caller.session.expires_at, UTC),
    )


@router.delete("/session", status_code=204, include_in_schema=False)
def delete_session(request: Request, response: Response, context: Context) -> None:
    if token := request.cookies.get(COOKIE_NAME):
        context.sessions.delete(token)
    response.delete_cookie(COOKIE_NAME, path=context.settings.root_path or "/")


@router.get("/webhook-secret")
async def get_webhook_secret(response: Response, owner: Owner, context: Context) -> WebhookSecret:
    """The secret that signs your jobs' webhooks, on a server with API keys."""
    secret = derive_webhook_secret(context.settings, owner)
    if secret is None:
        raise PrimacutError(
            "not_found",
            "owners have webhook secrets only where both PRIMACUT_API_KEYS and "
            "PRIMACUT_WEBHOOK_SECRET are set; without keys, the latter signs webhooks itself",
        )
    response.headers["Cache-Control"] = "no-store"
    return WebhookSecret(secret=secret)
