"""Which device a model gets. A device that cannot be had is an error."""

import os
import subprocess
import sys

import pytest
import torch

import oarlock
from oarlock.engines import TorchEngine, assign_worker_device
from oarlock_client.errors import InvalidArgumentError
from tests.devices.programs import make_program, scale

PROGRAM = make_program([scale("x", "y", 2.0)])


def test_cpu_engines_do_not_import_torch():
    source = "import oarlock, sys; oarlock.load('examples/models/digits', 'onnxruntime'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


def test_missing_gpu_is_an_error():
    command = [sys.executable, "-c", "import oarlock; oarlock.load('examples/models/digits', device='cuda')"]
    result = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    expected = "finds no GPU" if torch.backends.cuda.is_built() else "needs a CUDA build of PyTorch"
    assert expected in result.stderr.splitlines()[-1]
    assert result.returncode == 1


@pytest.mark.usefixtures("gpu_only")
def test_index_of_a_missing_gpu_is_an_error():
    count = torch.cuda.device_count()
    with pytest.raises(InvalidArgumentError, match=f"cuda:{count} does not exist.*the last is cuda:{count - 1}"):
        oarlock.Model(PROGRAM, device=f"cuda:{count}")


@pytest.mark.usefixtures("gpu_only")
@pytest.mark.parametrize("device", ["cuda", "CUDA:0", "gpu:0"])
def test_auto_chooses_torch_on_a_gpu(device):
    model = oarlock.Model(PROGRAM, device=device)
    assert (model.engine, model.device) == ("torch", "cuda:0")


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(TorchEngine, "count_devices", lambda kind: 2)
    assert [assign_worker_device("cuda", index) for index in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert [assign_worker_device(name, 1) for name in ("cuda:0", "cpu")] == ["cuda:0", "cpu"]
