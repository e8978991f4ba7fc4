"""Runs a graph on OpenVINO, sharing input and output buffers with NumPy."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.engines.base import CompiledGraph, CompileOptions, EngineError, LayerTime
from oarlock.engines.onednn.compilation import CompiledModel, InferRequest, make_shareable, ov
from oarlock.program import Array
from oarlock.program.onnx_graph import OnnxGraph


class OneDnnGraph(CompiledGraph):
    """A shape error leaves a dynamic model half updated, after which it fails on good shapes too. It then rejects
    every run until it has been recompiled, and the caller uses the reference engine in the meantime.
    """

    def __init__(self, graph: OnnxGraph, options: CompileOptions) -> None:
        self._graph, self._options = graph, options  # the plugin also points into the graph's weights
        self._compiled = CompiledModel(graph, options)
        self._recompile_lock = threading.Lock()
        self._profiled_run_count = 0
        self._first_layer_times: list[LayerTime] = []
        compiled = self._compiled.model
        self._inputs = [graph.inputs.index(port.get_node().get_friendly_name()) for port in compiled.inputs]
        self._outputs = [
            (
                port.get_element_type(),
                port.get_shape() if port.get_partial_shape().is_static else _make_empty_shape(port),
            )
            for port in compiled.outputs
        ]
        self._output_specs = [(tuple(shape), element.to_dtype()) for element, shape in self._outputs]
        self._has_static_outputs = all(port.get_partial_shape().is_static for port in compiled.outputs)
        # With one thread in all, the blocking call swallows a shape error and returns unwritten memory.
        self._hides_errors = self._compiled.is_dynamic and compiled.get_property("INFERENCE_NUM_THREADS") == 1

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        compiled = self._recompile_model() if self._compiled.is_invalid else self._compiled
        # New output tensors each time let the results leave without a copy.
        if self._has_static_outputs:
            arrays = [np.empty(shape, dtype) for shape, dtype in self._output_specs]
            results = [ov.Tensor(array, shared_memory=True) for array in arrays]
        else:
            results = [ov.Tensor(element, shape) for element, shape in self._outputs]
        request, _input_tensors = self._prepare_request(compiled, inputs, results)
        try:
            if self._hides_errors:
                InferRequest.start_async(request, {}, None)
                request.wait()
            else:
                InferRequest.infer(request, {}, True, False)
        except RuntimeError as error:
            raise self._invalidate(compiled, error) from error
        self._recycle_requests(compiled, [request])
        return arrays if self._has_static_outputs else [tensor.data for tensor in results]

    def run_split(self, inputs: Sequence[Array], rows_per_part: int | None) -> list[Array]:
        compiled = self._recompile_model() if self._compiled.is_invalid else self._compiled
        row_count = len(inputs[0])
        rows_per_part = rows_per_part or -(-row_count // self._options.stream_count)
        parts = [slice(start, start + rows_per_part) for start in range(0, row_count, rows_per_part)]
        if self._has_static_outputs:  # each part writes straight into its rows of the outputs
            outputs = [np.empty((row_count, *shape[1:]), dtype) for shape, dtype in self._output_specs]
            results = [[ov.Tensor(array[part], shared_memory=True) for array in outputs] for part in parts]
        else:
            results = [[ov.Tensor(element, shape) for element, shape in self._outputs] for _ in parts]
        calls = [
            self._prepare_request(compiled, [x[part] for x in inputs], out)
            for part, out in zip(parts, results, strict=True)
        ]
        try:
            with contextlib.ExitStack() as running:  # every part ends before its buffers go, whichever fails
                for request, _input_tensors in calls:
                    InferRequest.start_async(request, {}, None)
                    running.callback(request.wait)
        except RuntimeError as error:
            raise self._invalidate(compiled, error) from error
        self._recycle_requests(compiled, [request for request, _input_tensors in calls])
        if self._has_static_outputs:
            return outputs
        return [np.concatenate([tensor.data for tensor in part_results]) for part_results in zip(*results, strict=True)]

    def get_layer_times(self) -> list[LayerTime]:
        """OpenVINO reports means over all runs, so the first run, which also packs the weights, is subtracted."""
        first_seconds = {layer[:2]: layer.seconds for layer in self._first_layer_times}
        warm_run_count = max(self._profiled_run_count - 1, 1)
        return [
            LayerTime(
                kernel, source, max(mean + (mean - first_seconds.get((kernel, source), mean)) / warm_run_count, 0)
            )
            for kernel, source, mean in self._read_counters()
        ]

    def _read_counters(self) -> list[LayerTime]:
        nodes = self._compiled.model.get_runtime_model().get_ordered_ops()
        fused = {node.get_friendly_name(): node.get_rt_info()["originalLayersNames"].astype(str) for node in nodes}
        return [
            LayerTime(f"{info.node_type} {info.exec_type}", fused.get(info.node_name) or info.node_name, seconds)
            for info in self._compiled.idle_requests[-1].profiling_info
            if (seconds := info.real_time.total_seconds()) or info.status.name == "EXECUTED"
        ]

    def _prepare_request(
        self, compiled: CompiledModel, inputs: Sequence[Array], results: Sequence[Any]
    ) -> tuple[Any, list[Any]]:
        """A request that is ready to run, and its input tensors: it keeps only pointers, so those must outlive it."""
        try:
            request = compiled.idle_requests.pop()
        except IndexError:
            request = compiled.model.create_infer_request()
        try:
            tensors = [ov.Tensor(make_shareable(inputs[index]), shared_memory=True) for index in self._inputs]
            for port, tensor in enumerate(tensors):
                request.set_input_tensor(port, tensor)
            for port, tensor in enumerate(results):
                request.set_output_tensor(port, tensor)
        except RuntimeError as error:
            raise EngineError(str(error)) from error
        return request, tensors

    def _recycle_requests(self, compiled: CompiledModel, requests: list[Any]) -> None:
        if compiled.is_invalid:
            raise EngineError("a concurrent run invalidated the compiled model")
        if not self._has_static_outputs:  # an idle request would keep its last results alive
            for request in requests:
                for port, (element, shape) in enumerate(self._outputs):
                    request.set_output_tensor(port, ov.Tensor(element, shape))
        compiled.idle_requests += requests
        if self._options.profile_directory is not None:
            self._profiled_run_count += 1
            self._first_layer_times = self._first_layer_times or self._read_counters()

    def _invalidate(self, compiled: CompiledModel, error: RuntimeError) -> EngineError:
        compiled.is_invalid = compiled.is_dynamic
        return EngineError(str(error))

    def _recompile_model(self) -> CompiledModel:
        if time.monotonic() > self._compiled.recompile_after and self._recompile_lock.acquire(False):
            try:
                if self._compiled.is_invalid:
                    self._compiled = CompiledModel(self._graph, self._options)
            finally:
                self._recompile_lock.release()
        if self._compiled.is_invalid:
            raise EngineError("the compiled model is invalid until it is recompiled")
        return self._compiled


def _make_empty_shape(port: Any) -> Any:
    return ov.Shape([dim.get_length() if dim.is_static else 0 for dim in port.get_partial_shape()])
