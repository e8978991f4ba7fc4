"""Headless Chromium, driven through its DevTools pipe. It can reach nothing but loopback."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.server import wait_until

CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",  # containers do not allow one
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
    "--window-size=1100,1400",
]


class BrowserTab:
    def __init__(self, process):
        self.events, self._process, self._ids, self._buffer, self._session = [], process, itertools.count(1), b"", {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (response := self._read_message()).get("id") != message["id"]:
            self.events.append(response)
        assert "error" not in response, response
        return response["result"]

    def evaluate(self, expression):
        return self.send("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def wait_for(self, expression):
        return wait_until(lambda: self.evaluate(expression), 60)

    def drop(self, element, file):
        """Drag a file from outside the browser to the element that a script expression returns."""
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        data = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.send("Input.dispatchDragEvent", type=step, x=box["x"] + 20, y=box["y"] + 20, data=data)

    def _read_message(self):
        while b"\0" not in self._buffer:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._buffer += chunk
        message, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(message)


@contextmanager
def browser(profile):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *CHROMIUM_FLAGS]
    command.append(f"--user-data-dir={profile}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield BrowserTab(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
