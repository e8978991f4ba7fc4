"""Loads ONNX Runtime without telemetry, and runs a graph in one of its sessions."""

import functools
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from oarlock.engines.base import CompiledGraph, CompileOptions, EngineError, LayerTime
from oarlock.engines.ort import rewrites
from oarlock.program import Array
from oarlock.program.onnx_graph import OnnxGraph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, while the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()

_FATAL_ONLY = 4  # failures come back as exceptions; the library would also print them

# One arena for all our sessions, so that they hold what the runs at one time need, and not each its own peak.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    onnxruntime.OrtArenaCfg({}),
)


class OrtGraph(CompiledGraph):
    def __init__(self, graph: OnnxGraph, options: CompileOptions) -> None:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.intra_op_num_threads = options.thread_count
        # A pool that spins on after its run takes the cores from the next region.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        settings.add_session_config_entry("session.use_env_allocators", "1")
        settings.add_session_config_entry("session.use_device_allocator_for_initializers", "1")  # they would pin it
        settings.enable_mem_pattern = graph.is_static  # it keeps a plan for every shape it has seen
        if options.profile_directory is not None:
            settings.enable_profiling = True
            settings.profile_file_prefix = os.path.join(options.profile_directory, "layers")
        self._weights = [
            onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
                array, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            )
            for array in graph.weights.values()
        ]
        if self._weights:
            settings.add_external_initializers(list(graph.weights), self._weights)
        try:
            session = onnxruntime.InferenceSession(_serialise_model(graph), settings, ["CPUExecutionProvider"])
        except Exception as error:  # the library's exceptions share no base class
            raise EngineError(str(error)) from error
        self._session = session
        self._run = session._sess.run  # the wrapper's checks cost more than a small graph's whole run
        self._inputs, self._outputs = graph.inputs, list(graph.outputs)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            return self._run(self._outputs, dict(zip(self._inputs, inputs)), None)  # noqa: B905
        except Exception as error:
            raise EngineError(str(error)) from error

    def get_layer_times(self) -> list[LayerTime]:
        times = defaultdict(list)
        for event in json.loads(Path(self._session.end_profiling()).read_bytes()):
            if event["name"].endswith("_kernel_time"):
                times[event["args"]["op_name"], event["name"].removesuffix("_kernel_time")].append(event["dur"] / 1e6)
        return [LayerTime(kernel, name, statistics.median(samples)) for (kernel, name), samples in times.items()]


def shrink_arena() -> None:
    """The arena shrinks only at the end of a run that asks for it."""
    shrink = onnxruntime.RunOptions()
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    _compile_trivial_graph()._session.run(None, {"x": np.zeros((), np.float32)}, shrink)


@functools.cache
def _compile_trivial_graph() -> OrtGraph:
    text = '<ir_version: 9, opset_import: ["": 20]> trivial (float x) => (float y) { y = Identity(x) }'
    return OrtGraph(OnnxGraph(onnx.parser.parse_model(text), ("x",), ("y",), {}, is_static=True), CompileOptions())


def _serialise_model(graph: OnnxGraph) -> bytes:
    """The model with its weights as initialisers, so that they can be packed and folded, but without their data."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    rewrites.rewrite(model.graph, graph.float_shapes)
    del model.graph.input[len(graph.inputs) :]
    for name, array in graph.weights.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = model.graph.initializer.add(name=name, data_type=element, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
    return model.SerializeToString()
