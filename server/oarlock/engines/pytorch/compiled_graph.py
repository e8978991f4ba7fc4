"""Runs a translated graph eagerly, or as a CUDA graph where its shapes recur."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.engines.base import CompiledGraph, CompileOptions, EngineError, LayerTime
from oarlock.engines.pytorch.backend import Backend
from oarlock.engines.pytorch.cuda_backend import CudaBackend
from oarlock.engines.pytorch.cuda_graph import CapturedFunction
from oarlock.engines.pytorch.program import Instruction
from oarlock.engines.pytorch.tensors import NUMPY_DTYPES, convert_errors, copy_to_tensor, get_torch_dtype
from oarlock.engines.pytorch.translation import GraphTranslator
from oarlock.program import DeviceTensor
from oarlock.program.onnx_graph import OnnxGraph


def compile_graph(graph: OnnxGraph, options: CompileOptions, backend: Backend) -> CompiledGraph:
    with convert_errors(), backend.use_stream():
        compiled = TorchGraph(graph, options, backend)
    if options.is_recurring and graph.is_static and compiled.is_replayable and isinstance(backend, CudaBackend):
        with convert_errors():
            compiled.capture_cuda_graph(backend)
    return compiled


class TorchGraph(CompiledGraph):
    def __init__(self, graph: OnnxGraph, options: CompileOptions, backend: Backend) -> None:
        translator = GraphTranslator(graph, options, backend)
        self.nbytes: int = translator.owned_bytes
        self.is_replayable = not translator.uses_host_data
        self._program, self._weights = translator.program, translator.weights
        self._backend, self._thread_count = backend, options.thread_count
        tensor_types = [value.type.tensor_type for value in graph.model.graph.input[: len(graph.inputs)]]
        self._input_types = [
            (
                get_torch_dtype(t.elem_type),
                [dim.dim_value if dim.HasField("dim_value") else None for dim in t.shape.dim],
            )
            for t in tensor_types
        ]
        self._are_outputs_on_host = [name in options.host_outputs for name in graph.outputs]
        self._captured: CapturedFunction | None = None
        self._layer_seconds: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        if options.profile_directory is not None:
            self._program = replace(self._program, instructions=tuple(map(self._add_timer, self._program.instructions)))

    def capture_cuda_graph(self, backend: CudaBackend) -> None:
        self._captured = CapturedFunction(self._compute_tensors, self._input_types, backend)
        self.nbytes += self._captured.nbytes

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        backend = self._backend
        tensors = [value.data if type(value) is DeviceTensor else copy_to_tensor(value) for value in inputs]
        self._check_inputs(tensors)
        stream = backend.current_stream
        stream.retained.append(self)  # a cache may evict this graph while its kernels are still queued
        with convert_errors():
            if self._captured is not None:
                results = self._captured.replay(tensors)
            else:
                results = stream.call_on_thread(self._compute_tensors, tensors)
            if len(results) > len(self._are_outputs_on_host) and results.pop().item():
                raise EngineError("an index is out of range")
        return [
            backend.copy_to_host(t) if is_on_host else DeviceTensor(t, tuple(t.shape), NUMPY_DTYPES[t.dtype])
            for t, is_on_host in zip(results, self._are_outputs_on_host, strict=True)
        ]

    def get_layer_times(self) -> list[LayerTime]:
        return [LayerTime(*layer, statistics.median(samples[1:])) for layer, samples in self._layer_seconds.items()]

    def _compute_tensors(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The outputs and, if any index was checked on the device, a flag that one was out of range."""
        self._backend.set_thread_count(self._thread_count)
        error_flags: list[torch.Tensor] = []
        results = [tensor.contiguous() for tensor in self._program.run([error_flags, *inputs])]
        return [*results, torch.stack(error_flags).any()] if error_flags else results

    def _check_inputs(self, tensors: Sequence[torch.Tensor]) -> None:
        """PyTorch would broadcast or promote an input of another type, but the lowering relied on that type."""
        for tensor, (dtype, shape) in zip(tensors, self._input_types, strict=True):
            is_valid = tensor.dtype == dtype and tensor.ndim == len(shape)
            if not is_valid or any(
                size not in (None, actual) for size, actual in zip(shape, tensor.shape, strict=True)
            ):
                raise EngineError(f"an input must be {dtype}{shape}, but is {tensor.dtype}{list(tensor.shape)}")

    def _add_timer(self, instruction: Instruction) -> Instruction:
        function: Callable[..., Any] = instruction.function

        def call_timed(*operands: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*operands)
            self._backend.synchronize_current_stream()
            self._layer_seconds[instruction.op_type, instruction.node_name].append(time.perf_counter() - start_time)
            return result

        return instruction._replace(function=call_timed) if instruction.node_name else instruction
