"""Device settings, on a machine with no GPU. tests/devices runs the server on a real device."""

import subprocess
import sys

import pytest

from oarlock.engines import OrtEngine, registry
from oarlock.engines.base import DeviceMemory
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.settings import Settings
from tests.support import tiny_models
from tests.support.data import REPOSITORY
from tests.support.server import SERVE, TIMEOUT_SECONDS

GPU_BYTES = 80 << 30


class FakeGpuEngine(OrtEngine):
    """It compiles, but cannot run."""

    name = "torch"
    device_kinds = ("cpu", "cuda")
    automatic_device_kinds = ("cuda",)
    is_reference = False

    @classmethod
    def count_devices(cls, device_kind):
        return 2

    def get_memory_usage(self):
        return DeviceMemory(0, 0, GPU_BYTES)


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setitem(registry._engine_types, "torch", FakeGpuEngine)
    monkeypatch.setattr(registry, "_engines", {})


def load_devices(repository, model_settings, worker_index=0, **settings):
    """The scheduler's state of each model's device."""
    for name, text in model_settings.items():
        tiny_models.save(tiny_models.affine(), repository / name, f"warm_up: false\n{text}")
    service = InferenceService(Settings(paths=[repository], threads=1, **settings), worker_index)
    service.load_models()
    return {name: service.repository.get_handle(name).queue.device for name in model_settings}


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("worker_index", "expected"), [(0, "cuda:0"), (1, "cuda:1"), (2, "cuda:0")])
def test_device_without_index_is_assigned_by_worker_index(tmp_path, worker_index, expected):
    model_settings = {"default": "", "any_gpu": "device: cuda", "fixed_gpu": "device: cuda:1", "host": "device: cpu"}
    devices = load_devices(tmp_path, model_settings, worker_index, device="cuda")
    assert [device.name for device in devices.values()] == [expected, expected, "cuda:1", "cpu"]
    assert devices["default"] is devices["any_gpu"]


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("settings", "expected"), [({}, (4, GPU_BYTES // 2)), ({"device_slots": 7, "max_run_bytes": 1000}, (7, 1000))]
)
def test_gpu_has_its_own_limits(tmp_path, settings, expected):
    devices = load_devices(tmp_path, {"host": "", "gpu": "device: cuda"}, **settings)
    assert (devices["gpu"].slot_count, devices["gpu"].max_run_bytes) == expected
    assert devices["host"].slot_count == 1


@pytest.mark.parametrize("worker_count", ["1", "2"])
def test_unavailable_device_ends_server_with_its_reason(worker_count):
    options = ["--grpc-port", "0", "--http-port", "0", "--workers", worker_count, "--device", "cuda:999"]
    command = [*SERVE, REPOSITORY / "examples/models", *options]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith("oarlock: ") and "cuda:999" in last_line


def test_supervisor_constructs_no_engine():
    script = (
        "import sys, oarlock.engines\n"
        "from oarlock.process.supervisor import Settings, Supervisor\n"
        "Supervisor(Settings(paths=['.'], device='cuda', workers=2, grpc_port=0, http_port=0))\n"
        "assert not oarlock.engines.list_active_engines() and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=sys.platform == "linux")
