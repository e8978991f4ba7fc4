"""The PyTorch engine's declaration. PyTorch is imported only when the engine is constructed."""

from contextlib import AbstractContextManager
from importlib.util import find_spec

from oarlock.engines.base import CompiledGraph, CompileOptions, DeviceMemory, Engine, EngineCosts
from oarlock.engines.registry import register_engine
from oarlock.program import HOST, Array, Device, DeviceTensor
from oarlock.program.graph_signature import GraphSignature
from oarlock.program.onnx_graph import OnnxGraph
from oarlock_client.errors import InvalidArgumentError

# On the CPU, PyTorch's tensors count as a device of their own, so that the same transfers and frees are planned.
TORCH_CPU = Device("torch_cpu")


@register_engine
class TorchEngine(Engine):
    name = "torch"
    costs = EngineCosts(call_seconds=100e-6, new_shape_seconds=0.05)
    device_kinds = ("cpu", "cuda")
    automatic_device_kinds = ("cuda",)
    specialises_recurring_graphs = True

    def __init__(self, device: Device = HOST) -> None:
        _require_torch("engine 'torch'" if device == HOST else f"device {device}")
        from oarlock.engines.pytorch.backend import Backend
        from oarlock.engines.pytorch.cuda_backend import CudaBackend

        super().__init__(TORCH_CPU if device == HOST else device)
        self.backend = Backend() if device == HOST else CudaBackend(device)

    @classmethod
    def count_devices(cls, device_kind: str) -> int:
        _require_torch(f"device {device_kind}")
        import torch

        return torch.cuda.device_count()

    def supports_graph(self, signature: GraphSignature) -> bool:
        from oarlock.engines.pytorch.nodes import supports_node

        return all(map(supports_node, signature.nodes))

    def compile_graph(self, graph: OnnxGraph, options: CompileOptions) -> CompiledGraph:
        from oarlock.engines.pytorch.compiled_graph import compile_graph

        return compile_graph(graph, options, self.backend)

    def use_stream(self) -> AbstractContextManager[object]:
        return self.backend.use_stream()

    def copy_to_device(self, array: Array) -> DeviceTensor:
        return DeviceTensor(self.backend.copy_to_device(array), array.shape, array.dtype)

    def copy_to_host(self, tensor: DeviceTensor) -> Array:
        return self.backend.copy_to_host(tensor.data)

    def release_memory(self) -> None:
        self.backend.release_memory()

    def get_memory_usage(self) -> DeviceMemory | None:
        return self.backend.get_memory_usage()


def _require_torch(requirement: str) -> None:
    if find_spec("torch") is None:
        raise InvalidArgumentError(f"{requirement} needs PyTorch; install Oarlock with its `gpu` extra")
