"""Sign-in and sign-out, across tabs."""

from playwright.sync_api import expect

from tests.support.web import get_button, open_job, sign_in, wait_in_page


def start_stalled_uploads(page, clip):
    """Queue two uploads, of which the first never ends. Returns the list of upload requests."""
    requests = []
    page.route("**/jobs", lambda route: requests.append(route.request))
    page.set_input_files("#files", [clip, clip])
    wait_in_page(page, lambda: requests)
    expect(page.locator("#uploads li")).to_contain_text(["Uploading", "Waiting"])
    return requests


def test_sign_in_refuses_wrong_key_and_stores_no_key(page, owner):
    page.goto(owner.url)
    key_input = page.get_by_label("API key")
    key_input.fill("wröng")
    key_input.press("Enter")
    expect(page.get_by_text("That key is not valid")).to_be_visible()
    key_input.fill(f" {owner.key} ")
    key_input.press("Enter")
    expect(page.get_by_text(f"Signed in as {owner.name}")).to_be_visible()
    expect(page.locator("#session-error")).to_be_empty()
    page.reload()
    expect(page.get_by_text("None yet")).to_be_visible()
    assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]


def test_sign_out_clears_every_tab(page, server, shared_owner, disc_job, clip):
    sign_in(page, shared_owner)
    tabs = [page, page.context.new_page()]
    tabs[1].goto(server.url)
    open_job(tabs[1], disc_job)
    requests_by_tab = [start_stalled_uploads(tab, clip) for tab in tabs]

    get_button(page, "Sign out").click()
    for tab, requests in zip(tabs, requests_by_tab, strict=True):
        expect(tab.get_by_label("API key")).to_be_focused()
        assert clip.name not in tab.content()
        wait_in_page(tab, lambda request=requests[0]: request.failure)
    assert page.context.cookies() == []

    next_owner = server.create_owner()
    sign_in(page, next_owner)
    expect(tabs[1].get_by_text(f"Signed in as {next_owner.name}")).to_be_visible()
    expect(tabs[1].get_by_text("None yet")).to_be_visible()
    assert [len(requests) for requests in requests_by_tab] == [1, 1]


def test_tab_that_missed_owner_change_does_not_upload_to_new_owner(page, server, owner, clip):
    sign_in(page, owner)
    expect(page.get_by_text("None yet")).to_be_visible()
    page.route("**/jobs?*", lambda route: None)  # No poll can reveal the change.
    next_owner = server.create_owner()
    headers = {"Authorization": f"Bearer {next_owner.key}"}
    assert page.context.request.post(f"{server.url}session", headers=headers).ok

    page.set_input_files("#files", [clip, clip])
    expect(page.locator("#owner")).to_have_text(next_owner.name)
    expect(page.locator("#uploads li")).to_have_count(0)
    assert next_owner.list_jobs() == owner.list_jobs() == []


def test_failed_sign_out_stops_uploads_and_reports_session_is_open(page, owner, clip):
    sign_in(page, owner)
    start_stalled_uploads(page, clip)
    page.route("**/session", lambda route: route.abort())
    get_button(page, "Sign out").click()
    expect(page.get_by_text("You are still signed in")).to_be_visible()
    expect(page.locator("#uploads li")).to_have_count(0)


def test_server_without_keys_needs_no_sign_in(browser, service):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(service.url)
        expect(page.get_by_text("Drop videos here")).to_be_visible()
        expect(page.get_by_text("Sign out")).to_be_hidden()
