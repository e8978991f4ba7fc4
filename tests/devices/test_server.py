"""One server runs the three OCR models on the device, and returns Paddle's outputs over gRPC."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.models.test_examples import LINE
from tests.support.answers import assert_same_answers
from tests.support.data import REPOSITORY, reference, shared
from tests.support.server import running_server

MODELS = ["ocrv4_det", "ocrv4_rec", "ocr_cls"]


@pytest.fixture(scope="module")
def server(torch_device):
    options = ["--engine", "torch"] if torch_device == "cpu" else ["--device", torch_device]
    with running_server(*(shared("models", name) for name in MODELS), *options) as running:
        yield running


@pytest.mark.parametrize("name", MODELS)
def test_outputs_match_paddle(server, engine, name, torch_device):
    feeds, expected = reference(name)
    request_count = 8 if torch_device == "cpu" else 1000  # enough for a CUDA graph to be captured among them
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_same_answers(server.client.run(name, feeds), expected), range(request_count)))

    run_count = server.metric("oarlock_engine_runs_total", model=name)
    assert server.metric("oarlock_engine_runs_total", model=name, engine="torch") == run_count > 0
    assert server.metric("oarlock_transforms_total", model=name, kind="device") == 2 * run_count
    assert server.metric("oarlock_gc_freed_vars_total", model=name, device=str(engine.device)) == 2 * run_count
    assert server.metric("oarlock_model_info", model=name, engine="torch", precision="float32") == 1
    assert server.metric("oarlock_scopes_alive", model=name) == 0
    assert not [record for record in server.logs() if record["level"] != "info"]


def test_text_line_is_decoded(server):
    arguments = [shared("samples", "text_line_doc.jpg"), "--dictionary", shared("samples", "ppocr_keys_v1.txt")]
    command = [sys.executable, REPOSITORY / "examples/read_text_line.py", *arguments, "--server", server.grpc_address]
    assert subprocess.check_output(command, encoding="utf-8").strip() == LINE


@pytest.mark.usefixtures("gpu_only")
def test_device_memory_is_reported(server):
    allocated, reserved, total = (
        server.metric("oarlock_device_memory_bytes", device="cuda:0", state=state)
        for state in ("allocated", "reserved", "total")
    )
    assert 10e6 < allocated <= reserved < total
