"""An engine for `device="cuda"` that computes on ONNX Runtime, so that tests need neither a GPU nor PyTorch.

Importing this module registers nothing. Its GPUs are those in CUDA_VISIBLE_DEVICES.
"""

import os

from oarlock.engines import CompiledGraph, Engine, OrtEngine
from oarlock.program import DeviceTensor
from oarlock_client.errors import InvalidArgumentError


def wrap_array(array):
    return DeviceTensor(array, array.shape, array.dtype)


class FakeGpuGraph(CompiledGraph):
    def __init__(self, graph, options):
        self._host_graph = OrtEngine().compile_graph(graph, options)
        self._are_outputs_on_host = [name in options.host_outputs for name in graph.outputs]

    def run(self, inputs):
        outputs = self._host_graph.run([value.data if type(value) is DeviceTensor else value for value in inputs])
        pairs = zip(outputs, self._are_outputs_on_host, strict=True)
        return [output if is_on_host else wrap_array(output) for output, is_on_host in pairs]

    def get_layer_times(self):
        return self._host_graph.get_layer_times()


class FakeGpuEngine(Engine):
    name = "torch"  # it replaces that engine
    costs = OrtEngine.costs
    device_kinds = automatic_device_kinds = ("cuda",)

    def __init__(self, device):
        if device.ordinal >= len(os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()):
            raise InvalidArgumentError(f"device {device} does not exist")
        super().__init__(device)

    def supports_graph(self, signature):
        return True

    def compile_graph(self, graph, options):
        return FakeGpuGraph(graph, options)

    def copy_to_device(self, array):
        return wrap_array(array.copy())

    def copy_to_host(self, tensor):
        return tensor.data.copy()
