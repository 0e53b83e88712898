"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from primacut_core.background import run_periodically
from primacut_core.errors import PrimacutError
from primacut_core.jobs.reaper import REAP_INTERVAL_SECONDS
from primacut_core.settings import Settings
from primacut_service.auth.middleware import AuthMiddleware
from primacut_service.dependencies import ApiContext
from primacut_service.openapi import customize_openapi
from primacut_service.problems import add_exception_handlers, describe_problems
from primacut_service.root_path import RootPathMiddleware, check_root_path
from primacut_service.routes import account, health, jobs, metrics, outputs, page, prompts
from primacut_service.security_headers import SecurityHeadersMiddleware

# Only for the OpenAPI document: `AuthMiddleware` checks the key, before the body is read.
BEARER_SCHEME = HTTPBearer(
    scheme_name="bearer", description="A key from PRIMACUT_API_KEYS", auto_error=False
)


def create_app(settings: Settings) -> FastAPI:
    app = FastAPIOffline(
        title="Primacut",
        summary="Segments the primary object of any video, or the objects that prompts mark.",
        version=version("primacut"),
        servers=[{"url": settings.root_path}] if settings.root_path else None,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        lifespan=_run_background_tasks,
    )
    context = app.state.context = ApiContext(settings)
    # The last one added is the outermost.
    app.add_middleware(AuthMiddleware, settings=settings, sessions=context.sessions)
    app.add_middleware(RootPathMiddleware, root_path=settings.root_path)
    app.add_middleware(SecurityHeadersMiddleware)
    add_exception_handlers(app)
    for module in (jobs, outputs, prompts, account, metrics):
        app.include_router(
            module.router,
            dependencies=[Depends(BEARER_SCHEME)],
            responses=describe_problems(401, 403, 404, 422, 500, 503),
        )
    app.include_router(health.router)
    app.include_router(page.router)
    app.mount("/web", StaticFiles(directory=page.WEB_DIRECTORY))
    customize_openapi(app, settings)
    check_root_path(settings.root_path)
    return app


@asynccontextmanager
async def _run_background_tasks(app: FastAPI) -> AsyncIterator[None]:
    context: ApiContext = app.state.context
    with suppress(PrimacutError):  # /readyz reports the failure, and retries.
        await run_in_threadpool(context.storage.check)
    stop_reaper = run_periodically(context.services.reaper.reap_expired_jobs, REAP_INTERVAL_SECONDS)
    watcher_task = asyncio.create_task(context.watcher.run())
    yield
    watcher_task.cancel()
    stop_reaper.set()
    context.prober.close()
