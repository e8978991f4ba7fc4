import multiprocessing
import shutil
from types import SimpleNamespace

import httpx
import numpy as np
import psutil

from oarlock.process.supervisor import Supervisor
from oarlock.serving.settings import Settings
from oarlock_client import Client, NotFoundError
from tests.support import tiny_models
from tests.support.server import running_server, wait_until

CONNECTION_COUNT = 24  # the probability that all reach one of two workers is 1 in 8 million


def collect_outputs(server, model):
    """The distinct outputs over many connections, with None for NOT_FOUND."""
    outputs = set()
    for _ in range(CONNECTION_COUNT):
        with Client(server.grpc_address) as client:
            try:
                outputs.add(client.run(model, {"x": np.zeros((1, 4), "float32")})["y"][0, 0])
            except NotFoundError:
                outputs.add(None)
    return outputs


def list_workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]


def test_two_workers_act_as_one_server(tmp_path):
    model_directory = tiny_models.save(tiny_models.affine(1), tmp_path / "models/m")
    tiny_models.save(tiny_models.affine(7), tmp_path / "models/spare")
    options = ["--workers", "2", "--threads", "2", "--poll-seconds", "0.05", "--model-control", "--log-requests"]
    with running_server(model_directory.parent, *options) as server:
        server.http = httpx.Client(
            base_url=f"http://{server.http_address}", headers={"connection": "close"}, timeout=60
        )
        assert collect_outputs(server, "m") == {1}
        wait_until(lambda: len(server.logs("request")) == CONNECTION_COUNT)
        assert {record["worker"] for record in server.logs("request")} == {0, 1}
        assert server.metric("oarlock_requests_total", model="m") == CONNECTION_COUNT
        assert server.metric("oarlock_run_slots") == server.metric("oarlock_workers") == 2
        assert server.metric("oarlock_model_info", model="m") == 1
        assert server.http.get("/v2/models/m/stats").json()["model_stats"][0]["inference_count"] == CONNECTION_COUNT

        shutil.copytree(tiny_models.save(tiny_models.affine(2), tmp_path / "new"), model_directory, dirs_exist_ok=True)
        wait_until(lambda: server.metric("oarlock_model_loads_total", model="m", result="success") >= 4)
        wait_until(lambda: collect_outputs(server, "m") == {2})

        server.http.post("/v2/repository/models/spare/unload").raise_for_status()
        assert collect_outputs(server, "spare") == {None}

        request_count = server.metric("oarlock_requests_total", model="m")
        list_workers(server)[0].kill()
        server.wait_for_log("a worker died")
        assert server.metric("oarlock_requests_total", model="m") == request_count
        assert collect_outputs(server, "m") == {2}
        server.wait_for_log("a worker was replaced")
        assert (collect_outputs(server, "m"), collect_outputs(server, "spare")) == ({2}, {None})

        server.http.post("/v2/repository/models/spare/load").raise_for_status()
        assert collect_outputs(server, "spare") == {7}
        assert server.http.post("/v2/repository/models/nope/load").status_code == 404
        workers = list_workers(server)
    assert server.process.returncode == 0
    assert [worker.is_running() for worker in workers] == [False, False]


def test_workers_exit_when_supervisor_is_killed(tmp_path):
    with running_server(tiny_models.save(tiny_models.affine(), tmp_path / "m"), "--workers", "2") as server:
        server.process.kill()
        wait_until(lambda: len(server.logs("stopping")) == 2)


def test_replacement_worker_inherits_worker_index(monkeypatch):
    """The index selects the worker's GPU."""

    def create_process(target, args):
        started_arguments.append(args[2:])
        return SimpleNamespace(start=lambda: None)

    started_arguments = []
    monkeypatch.setattr(multiprocessing.get_context("spawn"), "Process", create_process)
    supervisor = Supervisor(Settings(paths=["."], workers=3, grpc_port=0, http_port=0))
    supervisor._start_missing_workers()
    del supervisor._workers[1]
    supervisor._start_missing_workers()
    assert started_arguments == [(0, 0), (1, 1), (2, 2), (3, 1)]  # worker_id, worker_index
