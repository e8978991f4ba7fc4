"""Holds PyTorch's CPU tensors to a GPU's rules, so that tests without a GPU find a tensor on the wrong device."""

import torch
from torch.overrides import TorchFunctionMode

from oarlock.engines.pytorch.backend import Backend, Stream

DEVICE = torch.device("cpu", 1)  # PyTorch ignores a CPU's index, so it can mark the tensors that ask for it
TAKES_HOST_SCALAR = {"add", "sub", "mul"}


def list_tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in list_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_on_device(tensor):
    return vars(tensor).get("is_on_device", False)


class DeviceRules(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, function.__name__
        operands = list_tensors([*arguments, *keywords.values()])
        uses_device = any(map(is_on_device, operands))
        if function == torch.Tensor.device.__get__ and uses_device:
            return DEVICE
        assert not (uses_device and name == "numpy"), "a device tensor has no NumPy view"
        if uses_device:
            on_host = [t for t in operands if not is_on_device(t) and (t.ndim or name not in TAKES_HOST_SCALAR)]
            assert not on_host, f"{name} mixes host and device tensors"
        targets = [value for value in (*arguments, keywords.get("device")) if isinstance(value, torch.device | str)]
        if name == "cpu" or any(str(target).startswith("cpu") for target in targets):
            uses_device = DEVICE in targets
        result = function(*arguments, **keywords)
        if name in ("to", "cpu"):
            result = result.detach()  # never the operand itself, which keeps its own mark
        for tensor in list_tensors(result):
            tensor.is_on_device = uses_device
        return result


class SimulatedStream(Stream):
    def make_current(self):
        return DeviceRules()


class SimulatedBackend(Backend):
    def __init__(self):
        super().__init__()
        self.device = DEVICE

    def create_stream(self):
        return SimulatedStream()
