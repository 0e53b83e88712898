"""The web page."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

WEB_DIRECTORY = Path(__file__).parent.parent / "web"
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


@router.get("/")
async def get_page() -> FileResponse:
    return FileResponse(
        WEB_DIRECTORY / "index.html", headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY}
    )
