"""Starting, logging and stopping."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from oarlock_client import InvalidArgumentError, UnavailableError
from tests.support import tiny_models
from tests.support.data import REPOSITORY
from tests.support.gated import gated_server
from tests.support.server import SERVE, running_server, wait_until

ROW = {"x": np.ones((1, 4), "float32")}


def test_server_listens_only_on_loopback(server):
    listening = [
        connection
        for connection in psutil.Process(server.process.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    assert [connection.laddr.ip.removeprefix("::ffff:") for connection in listening] == ["127.0.0.1"] * 2


def test_load_log_and_status_page_report_device(server):
    assert server.logs("model loaded")[0]["device"] == "cpu"
    models = {model["name"]: model for model in server.http.get("/v1/models").json()["models"]}
    assert models["affine"]["device"] == "cpu"


def test_server_is_live_but_not_ready_until_models_are_warm(tmp_path):
    with gated_server(tiny_models.save(tiny_models.affine(), tmp_path / "m"), load=False) as server:
        paths = ["/v2/health/live", "/v2/health/ready", "/v2/models/m/ready"]
        assert [server.http.get(path).status_code for path in paths] == [200, 503, 503]
        with pytest.raises(UnavailableError, match="loading"):
            server.client.run("m", ROW)
        server.model_server.load_models()
        assert [server.http.get(path).status_code for path in paths] == [200, 200, 200]


def test_sigterm_lets_requests_in_flight_finish(tmp_path):
    def generate_items():
        yield ROW
        wait_until(lambda: server.logs("stopping"))
        yield ROW

    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}).encode()

    with running_server(tiny_models.save(tiny_models.affine(), tmp_path / "m")) as server:
        host, port = server.http_address.split(":")
        with socket.create_connection((host, port)) as http, http.makefile("rb") as responses:
            head = f"POST /v2/models/m/infer HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
            http.sendall(head.encode())
            assert b"100" in responses.readline()
            stream = server.client.run_stream("m", generate_items())
            next(stream)
            server.process.terminate()
            assert next(stream)["y"][0, 0] == 4
            http.sendall(body)
            assert b'"data":[4.0,4.0,4.0,4.0]' in responses.read()
        assert list(stream) == []
        assert server.process.wait(60) == 0


def test_shutdown_finishes_running_and_queued_requests(tmp_path):
    with (
        ThreadPoolExecutor(4) as executor,
        gated_server(tiny_models.save(tiny_models.affine(), tmp_path / "m")) as server,
    ):
        futures = [server.occupy_slot(executor, "m", ROW), server.enqueue_request(executor, "m", ROW)]
        stopped = executor.submit(server.model_server.stop)
        wait_until(lambda: not server.service.is_ready)
        server.gate.set()
        assert [future.result()["y"][0, 0] for future in futures] == [4, 4]
        stopped.result()


@pytest.mark.parametrize("options", [["--grpc-port"], ["--workers", "2", "--http-port"]])
def test_port_in_use_is_reported_without_traceback(tmp_path, options):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupied_socket:
        command = [
            *SERVE,
            tmp_path,
            "--grpc-port",
            "0",
            "--http-port",
            "0",
            *options,
            str(occupied_socket.getsockname()[1]),
        ]
        process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("oarlock: cannot listen on 127.0.0.1")


def test_logs_contain_request_id_and_no_tensor_value(tmp_path):
    model_directory = tiny_models.save(tiny_models.lookup(), tmp_path / "m")
    with running_server(model_directory, "--log-level", "debug", env={"OARLOCK_LOG_REQUESTS": "true"}) as server:
        server.client.run("m", {"ids": np.array([1])}, request_id='good\n{"forged": 1}')
        with pytest.raises(InvalidArgumentError, match="31337313373"):
            server.client.run("m", {"ids": np.array([31337313373])})
    assert len(server.logs()) == len(server.lines)
    (success,), (failure,) = server.logs("request"), server.logs("request failed")
    assert (success["request_id"], success["model"], success["code"]) == ('good\n{"forged": 1}', "m", "OK")
    assert (len(failure["request_id"]), failure["code"]) == (16, "INVALID_ARGUMENT")
    assert "31337313373" not in "".join(server.lines)


ISOLATED_SCRIPT = """
import fcntl, json, os, socket, struct, sys
import numpy as np
from tests.support.server import running_server

with socket.socket() as control:
    fcntl.ioctl(control, 0x8914, struct.pack("16sH14x", b"lo", 1))  # SIOCSIFFLAGS: bring loopback up
with running_server(sys.argv[1]) as server:
    engines = [server.client.describe(name).engine for name in ("onednn", "onnxruntime")]
    for name in engines:
        server.client.run(name, {"x": np.ones((1, 256), "float32")})
    server.metrics()
lines = [line.split() for line in open("/proc/net/snmp")]
counters = {f"{names[0]}{name}": int(value) for names, values in zip(lines[::2], lines[1::2])
            for name, value in zip(names[1:], values[1:])}
if os.path.exists("/proc/net/snmp6"):
    counters |= {name: int(value) for name, value in map(str.split, open("/proc/net/snmp6"))}
print(json.dumps({"engines": engines, "counters": counters}))
"""


def test_serving_attempts_no_outbound_connection_and_writes_no_telemetry_id(tmp_path):
    """With only loopback, the kernel counts each attempt to reach anything else, a name server included."""
    isolation_prefix = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*isolation_prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot create a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    for engine in ("onednn", "onnxruntime"):
        tiny_models.save(tiny_models.mlp(), tmp_path / "models" / engine, f"engine: {engine}")
    command = [*isolation_prefix, sys.executable, "-c", ISOLATED_SCRIPT, tmp_path / "models"]
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "OARLOCK_CACHE_DIR": str(tmp_path / "cache")}
    report = json.loads(subprocess.check_output(command, env=environment, cwd=REPOSITORY))
    assert report["engines"] == ["onednn", "onnxruntime"]
    attempts = ["Ip:OutNoRoutes", "Ip6OutNoRoutes", "Udp:OutDatagrams", "Udp6OutDatagrams", "Tcp:AttemptFails"]
    assert {name: report["counters"].get(name, 0) for name in attempts} == dict.fromkeys(attempts, 0)
    assert list(home.iterdir()) == []
