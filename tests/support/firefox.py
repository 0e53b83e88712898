"""A minimal WebDriver BiDi client: Playwright sends commands that Firefox ESR does not know."""

import json
import re
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.support.cluster import wait_until

TIMEOUT_SECONDS = 180


class FirefoxTab:
    def __init__(self, connection):
        self._connection, self._command_ids = connection, count()
        self.send_command("session.new", capabilities={})
        self._context = self.send_command("browsingContext.create", type="tab")["context"]

    def send_command(self, method, **parameters):
        command_id = next(self._command_ids)
        self._connection.send(
            json.dumps({"id": command_id, "method": method, "params": parameters})
        )
        while (response := json.loads(self._connection.recv(TIMEOUT_SECONDS))).get(
            "id"
        ) != command_id:
            pass
        assert response["type"] == "success", response
        return response["result"]

    def goto(self, url):
        self.send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def evaluate(self, expression):
        """Return the value of a JavaScript expression, which must be JSON."""
        awaited = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        return json.loads(self._evaluate_remote(awaited)["value"])

    def wait_until(self, expression):
        """Wait until `expression` is truthy. Polling inside the page costs less CPU."""
        self.evaluate(f"""(async () => {{
          while (!({expression})) await new Promise((resolve) => setTimeout(resolve, 50));
        }})()""")

    def click(self, selector, x=0, y=0):
        """Click with the mouse, `x` and `y` CSS pixels from the element's center."""
        origin = {"type": "element", "element": self._wait_for_element(selector)}
        actions = [
            {"type": "pointerMove", "origin": origin, "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        source = {"type": "pointer", "id": "mouse", "actions": actions}
        self.send_command("input.performActions", context=self._context, actions=[source])

    def set_input_files(self, selector, path):
        element = self._wait_for_element(selector)
        self.send_command(
            "input.setFiles", context=self._context, element=element, files=[str(path)]
        )

    def _wait_for_element(self, selector):
        query = f"document.querySelector({json.dumps(selector)})"
        self.wait_until(f"{query}?.checkVisibility()")
        self.evaluate(f"{query}.scrollIntoView({{block: 'center'}})")
        return {"sharedId": self._evaluate_remote(query)["sharedId"]}

    def _evaluate_remote(self, expression):
        target = {"context": self._context}
        evaluation = self.send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert evaluation["type"] == "success", evaluation
        return evaluation["result"]


@contextmanager
def open_firefox_tab(cluster, executable, directory):
    """Start a headless Firefox that keeps its profile and its downloads in `directory`."""
    profile = directory / "profile"
    profile.mkdir()
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(directory)}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(item)[1:-1]});\n" for item in preferences.items())
    )
    flags = ("--headless", "--no-remote", "--profile", str(profile), "--remote-debugging-port=0")
    firefox = cluster.run("firefox", [executable, *flags])
    try:
        url = wait_until(lambda: re.search(r"ws://\S+(?=\n)", firefox.log.read_text()))[0]
        with connect(f"{url}/session", proxy=None, max_size=None) as connection:
            yield FirefoxTab(connection)
    finally:
        firefox.kill()
