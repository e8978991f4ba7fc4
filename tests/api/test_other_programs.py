"""Programs that operators already use, unmodified. scripts/install_test_clients.py installs them."""

import base64
import json
import os
import re

import numpy as np
import pytest

from tests.support.other_programs import ENVIRONMENTS, output, program, running_prometheus
from tests.support.server import wait_until

TENSOR = {"name": "x", "datatype": "FP32", "shape": [1, 4]}


def test_curl(server):
    body = json.dumps({"inputs": [TENSOR | {"data": [1, 2, 3, 4]}]})
    response = output(
        program("curl"), "-sf", "--noproxy", "*", "-d", body, f"{server.http_address}/v2/models/affine/infer"
    )
    assert json.loads(response)["outputs"][0]["data"] == [4, 6, 8, 10]


def test_grpcurl_finds_every_service_by_reflection(server):
    def run_grpcurl(*arguments, request=None):
        data = ["-d", json.dumps(request)] if request else []
        return output(program("grpcurl"), "-plaintext", *data, server.grpc_address, *arguments)

    services = {"oarlock.v1.Executor", "inference.GRPCInferenceService", "grpc.health.v1.Health"}
    assert services <= set(run_grpcurl("list").split())
    assert "rpc ModelInfer ( .inference.ModelInferRequest )" in run_grpcurl("describe")
    assert json.loads(run_grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}

    raw, expected = (base64.b64encode(np.full(4, value, "float32")).decode() for value in (1, 4))
    native = {"model": "affine", "feeds": [{"name": "x", "dtype": "float32", "shape": [1, 4]}], "data": [raw]}
    assert json.loads(run_grpcurl("oarlock.v1.Executor/Run", request=native))["data"] == [expected]
    kserve = {"model_name": "affine", "inputs": [TENSOR | {"contents": {"fp32_contents": [1] * 4}}]}
    response = json.loads(run_grpcurl("inference.GRPCInferenceService/ModelInfer", request=kserve))
    assert response["raw_output_contents"] == [expected]


KSERVE_CLIENT = """
import asyncio, sys
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

def make_request(binary):
    tensor = InferInput("x", [1, 4], "FP32")
    tensor.set_data_from_numpy(np.ones((1, 4), "float32"), binary_data=binary)
    return InferRequest("affine", [tensor], request_id="r1")

async def main(grpc_address, url):
    grpc, rest = InferenceGRPCClient(grpc_address), InferenceRESTClient(RESTConfig(protocol="v2"))
    assert await grpc.is_server_live() and await grpc.is_server_ready() and await grpc.is_model_ready("affine")
    assert await rest.is_server_live(url) and await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "affine") and not await rest.is_model_ready(url, "truncated")
    for binary in (True, False):
        grpc_response = await grpc.infer(make_request(binary))
        for response in (grpc_response, await rest.infer(url, make_request(binary), model_name="affine")):
            print("output", response.id, response.outputs[0].as_numpy().tolist())

asyncio.run(main(*sys.argv[1:]))
"""


def test_kserve_client(server):
    stdout = output(
        program("python", "kserve"), "-c", KSERVE_CLIENT, server.grpc_address, f"http://{server.http_address}"
    )
    assert stdout.count("output r1 [[4.0, 4.0, 4.0, 4.0]]") == 4


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("http", ["-m", "affine", "-b", "2"]),
        ("grpc", ["-m", "affine", "--async"]),
        ("grpc", ["-m", "affine", "--streaming"]),
    ],
)
def test_perf_analyzer(server, protocol, options):
    environment = ENVIRONMENTS / "perf_analyzer"
    libraries = [*environment.glob("usr/lib/*"), *environment.glob("lib/*/site-packages/nvidia/cuda_runtime/lib")]
    address = server.grpc_address if protocol == "grpc" else server.http_address
    # Any spread counts as stable: this is a test of the protocol, on a machine that may be busy.
    short_run_options = [
        "--measurement-mode",
        "count_windows",
        "--measurement-request-count",
        "5",
        "-s",
        "100000",
        "-p",
        "100",
    ]
    command = [program("perf_analyzer", "perf_analyzer"), "-i", protocol, "-u", address, *short_run_options, *options]
    stdout = output(*command, env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))})
    assert float(re.search(r"Throughput: ([\d.]+)", stdout)[1]) > 0
    assert int(re.search(r"Successful request count: (\d+)", stdout)[1]) > 0


def test_promtool_accepts_metrics(server):
    server.client.run("affine", {"x": np.ones((1, 4), "float32")})
    assert output(program("promtool", "promtool"), "check", "metrics", input=server.http.get("/metrics").text) == ""


@pytest.mark.slow  # Prometheus waits five seconds before its first scrape
def test_prometheus_scrapes_the_server(server, tmp_path):
    job = {"job_name": "oarlock", "scrape_interval": "1s", "static_configs": [{"targets": [server.http_address]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with running_prometheus(tmp_path) as query:
        series = wait_until(lambda: query('oarlock_model_info{model="模型 v2"} and on(instance) up == 1'), 60)
    assert series[0]["metric"]["precision"] == "float32"
