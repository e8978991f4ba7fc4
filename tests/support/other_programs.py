"""Third-party programs, which scripts/install_test_clients.py installs. A test whose program is absent skips."""

import contextlib
import os
import shutil
import socket
import subprocess

import httpx
import pytest

from tests.support.data import REPOSITORY
from tests.support.server import TIMEOUT_SECONDS, wait_until

ENVIRONMENTS = REPOSITORY / ".venvs"


def program(name, environment="programs"):
    directories = [ENVIRONMENTS / environment / "bin", ENVIRONMENTS / environment / "usr/bin"]
    path = shutil.which(name, path=os.pathsep.join(map(str, directories)))
    return path or (name != "python" and shutil.which(name)) or pytest.skip(f"{environment}/{name} is not installed")


def output(*command, timeout=200, **options):
    process = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


def isolated():
    """A prefix that runs a command with no network but its own loopback. Its child processes end with it."""
    prefix = [program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix += ["sh", "-c", f'{program("ip")} link set lo up && "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("creating a network namespace needs root")
    return prefix


@contextlib.contextmanager
def running_prometheus(directory):
    """Yields a function from a query to its series. `directory` holds a prometheus.yml."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        address = f"127.0.0.1:{free_socket.getsockname()[1]}"

    def is_ready():
        assert prometheus.poll() is None
        with contextlib.suppress(httpx.HTTPError):
            return http.get("/-/ready").is_success

    def run_query(expression):
        response = http.get("/api/v1/query", params={"query": expression})
        assert response.is_success, response.text
        return response.json()["data"]["result"]

    command = [program("prometheus"), f"--web.listen-address={address}", "--log.level=error"]
    http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=TIMEOUT_SECONDS)
    with http, subprocess.Popen(command, cwd=directory) as prometheus:
        try:
            wait_until(is_ready)
            yield run_query
        finally:
            prometheus.terminate()
