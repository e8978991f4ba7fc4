"""With `--torch-device`, every model in the test process runs on the PyTorch engine, whichever engine it names."""

import logging
from pathlib import Path

import pytest

from oarlock.engines import select_engines

DEVICE_TESTS = Path(__file__).parents[1] / "devices"  # these choose their own engines
# A region that fails on PyTorch is retried on ONNX Runtime, which would hide the fault.
FALLBACK_MESSAGES = ("after an error", "cannot compile", "failed to compile", "disagrees with the fallback")
# Not a fault: control flow changed a value's type, so the region needs another lowering.
CHANGED_TYPE_MESSAGE = "an input must be"


def pytest_addoption(parser):
    parser.addoption("--torch-device", help="cpu or cuda: run all models on the PyTorch engine")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path == DEVICE_TESTS and not config.getoption("--torch-device") else None


def pytest_collection_modifyitems(config, items):
    """A test's case for the second CPU engine would repeat that for the first."""
    if config.getoption("--torch-device"):
        items[:] = [item for item in items if get_engine_parameter(item) != "onnxruntime"]


def get_engine_parameter(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


@pytest.fixture(scope="session")
def torch_device(request):
    device = request.config.getoption("--torch-device")
    if device == "cpu":
        from tests.support.simulated_device import SimulatedBackend

        select_engines("torch", device).preferred.backend = SimulatedBackend()
    return device


@pytest.fixture(autouse=True)
def run_on_torch(request, monkeypatch, caplog, torch_device):
    if not torch_device or DEVICE_TESTS in request.path.parents:
        yield
        return
    monkeypatch.setattr("oarlock.runtime.runner.select_engines", lambda *_: select_engines("torch", torch_device))
    caplog.set_level(logging.DEBUG, "oarlock.runtime")
    yield
    messages = [record.getMessage() for record in caplog.get_records("call")]
    fallbacks = [text for text in messages if any(part in text for part in FALLBACK_MESSAGES)]
    assert not [text for text in fallbacks if CHANGED_TYPE_MESSAGE not in text]
