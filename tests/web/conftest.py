"""Every test here reaches the page through nginx, under a sub-path, with API keys."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.web import require_program, start_proxied_server, write_numbered_clip

TIMEOUT_MS = 90_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def server(service):
    return start_proxied_server(service)


@pytest.fixture
def owner(server):
    return server.create_owner()


@pytest.fixture(scope="session")
def shared_owner(server):
    """The owner of the jobs that several tests open."""
    return server.create_owner()


@pytest.fixture(scope="session")
def disc_job(shared_owner, clip):
    return shared_owner.run_job(clip)


@pytest.fixture(scope="session")
def numbered_clip(tmp_path_factory):
    return write_numbered_clip(tmp_path_factory.mktemp("numbered") / "numbered.mp4", 60)


# Playwright runs an event loop in this thread, which must end before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    executable = require_program("chromium", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def context_options():
    return {}


@pytest.fixture
def page(browser, server, context_options):
    """Fails the test on a script error, or on a request outside the server's sub-path."""
    with browser.new_context(**context_options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        errors, urls = [], []
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("request", lambda request: urls.append(request.url))
        yield context.new_page()
        assert errors == []
        assert [url for url in urls if not url.startswith(server.url)] == []
