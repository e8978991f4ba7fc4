"""A real `oarlock serve` process on free loopback ports.

with running_server(repository, "--workers", "2") as server:
    server.client.run("name", {"x": array})
    server.http.get("/v2/models/name").json()
    server.metric("oarlock_requests_total", model="name", code="OK")
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import cached_property

import httpx
from prometheus_client.parser import text_string_to_metric_families

from oarlock_client import Client

SERVE = [sys.executable, "-m", "oarlock.cli", "serve"]
TIMEOUT_SECONDS = 240  # a loaded machine is slow, and a test that passes never waits this long


def wait_until(predicate, timeout_seconds=TIMEOUT_SECONDS):
    """Returns the first true result of `predicate()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"still false after {timeout_seconds} seconds"
        time.sleep(0.02)
    return result


def parse_samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


class Endpoints:
    """Clients for a server that has a `grpc_address` and an `http_address`."""

    @cached_property
    def client(self):
        return Client(self.grpc_address, timeout=TIMEOUT_SECONDS)

    @cached_property
    def http(self):
        return httpx.Client(base_url=f"http://{self.http_address}", timeout=TIMEOUT_SECONDS, trust_env=False)

    def metrics(self):
        return parse_samples(self.http.get("/metrics").raise_for_status().text)

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value for sample in self.metrics() if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def disconnect(self):
        for name in ("client", "http"):
            if name in vars(self):
                vars(self).pop(name).close()


class RunningServer(Endpoints):
    def __init__(self, *arguments, env=None, prefix=()):
        """Later arguments override the free ports. `prefix` is a command to run the server under."""
        command = [*prefix, *SERVE, "--grpc-port", "0", "--http-port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(
            command, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True, errors="replace"
        )
        self.lines = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.lines.append(line)

    def logs(self, message=None):
        records = [json.loads(line) for line in self.lines if line.startswith("{")]
        return [record for record in records if message in (None, record["message"])]

    def wait_for_log(self, message):
        wait_until(lambda: self.logs(message) or not self._reader.is_alive())
        assert self.logs(message), f"the server exited without logging {message!r}:\n{''.join(self.lines)}"
        return self.logs(message)[0]

    @cached_property
    def grpc_address(self):
        return f"127.0.0.1:{self.wait_for_log('listening')['grpc_port']}"

    @cached_property
    def http_address(self):
        return f"127.0.0.1:{self.wait_for_log('listening')['http_port']}"

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.disconnect()
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join(10)


@contextmanager
def running_server(*arguments, **options):
    """Start a server, wait until it is ready, and stop it afterwards."""
    server = RunningServer(*arguments, **options)
    try:
        server.wait_for_log("ready")
        yield server
    finally:
        server.stop()
