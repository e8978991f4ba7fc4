"""Loads OpenVINO, and compiles a graph with it or takes the result from the disk cache."""

import contextlib
import functools
import hashlib
import io
import sys
import threading
import time
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock.engines.base import CompileOptions, EngineError
from oarlock.engines.onednn import guards, precision
from oarlock.program import Array
from oarlock.program.onnx_graph import OnnxGraph

# `import openvino` imports its model converter, which sends telemetry. Block that import; it is optional.
_CONVERTER = "openvino.tools.ovc"
_is_blocked = _CONVERTER not in sys.modules
if _is_blocked:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
try:
    import openvino as ov
    from openvino._pyopenvino import InferRequest
finally:
    if _is_blocked:
        del sys.modules[_CONVERTER]

__all__ = ["CompiledModel", "InferRequest", "make_shareable", "ov"]

_RUNTIME_CACHE_CAPACITY = 20  # kernels compiled for shapes seen before; the default of 5,000 grows by gigabytes
_RECOMPILE_BACKOFF_FACTOR = 10  # times the compile time, so that invalid requests cannot keep a core compiling


@functools.cache
def _get_core() -> Any:
    return ov.Core()


def load_cpu_plugin() -> None:
    _get_core().get_property("CPU", "FULL_DEVICE_NAME")


class CompiledModel:
    """A compiled model and its idle requests."""

    def __init__(self, graph: OnnxGraph, options: CompileOptions) -> None:
        started = time.monotonic()
        try:
            self.model, self.is_dynamic = _compile_model(graph, options)
        except Exception as error:  # the front end's exceptions share no base class
            raise EngineError(str(error)) from error
        self.idle_requests: list[Any] = []
        self.is_invalid = False
        self.recompile_after = started + _RECOMPILE_BACKOFF_FACTOR * (time.monotonic() - started)
        if self.is_dynamic:
            with _dynamic_lock:
                _dynamic_models.add(self)


_dynamic_models: weakref.WeakSet[CompiledModel] = weakref.WeakSet()
_dynamic_lock = threading.Lock()


def release_activations() -> None:
    with _dynamic_lock:
        valid_models = [compiled for compiled in _dynamic_models if not compiled.is_invalid]
    for compiled in valid_models:
        with contextlib.suppress(RuntimeError):  # the plugin stops at a stream that is running
            compiled.model.release_memory()


def _compile_model(graph: OnnxGraph, options: CompileOptions) -> tuple[Any, bool]:
    """The compiled model, and whether any shape in it is dynamic."""
    settings, cache = _make_properties(graph, options), options.disk_cache
    key = _make_cache_key(graph, settings) if cache else ""
    if cache and (entry := cache.read(key)):
        return _get_core().import_model(io.BytesIO(entry[1:]), "CPU", settings), bool(entry[0])
    model = _read_model(graph)
    compiled = _get_core().compile_model(model, "CPU", settings | guards.safe_settings(model))
    if cache:
        cache.write(key, bytes([model.is_dynamic()]) + compiled.export_model().getvalue())
    return compiled, model.is_dynamic()


def _make_properties(graph: OnnxGraph, options: CompileOptions) -> dict[str, str]:
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if graph.bfloat16_values else "f32",  # the default depends on the CPU
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "NUM_STREAMS": str(options.stream_count),
        "INFERENCE_NUM_THREADS": str(options.thread_count * options.stream_count),
        "ENABLE_CPU_PINNING": "NO",  # every compiled model would pin itself to the same first cores
    }
    if options.profile_directory is not None:
        settings["PERF_COUNT"] = "YES"
    if not graph.is_static:
        settings["CPU_RUNTIME_CACHE_CAPACITY"] = str(_RUNTIME_CACHE_CAPACITY)
    return settings


def _make_cache_key(graph: OnnxGraph, settings: dict[str, str]) -> str:
    digest = hashlib.sha256(_describe_toolchain() + repr(settings).encode() + graph.model.SerializeToString())
    digest.update(repr(sorted(graph.bfloat16_values)).encode())
    for array in graph.weights.values():
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@functools.cache
def _describe_toolchain() -> bytes:
    """Everything else that a compiled model depends on: the engine's version, the CPU, and our graph edits."""
    cpu = [_get_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    features = np.show_config("dicts")["SIMD Extensions"]
    edits = [Path(str(module.__file__)).read_bytes() for module in (guards, precision)]
    return repr((ov.get_version(), cpu, features, edits)).encode()


def _read_model(graph: OnnxGraph) -> Any:
    model = _get_core().read_model(graph.model.SerializeToString())
    for parameter in model.get_parameters():
        if (array := graph.weights.get(parameter.get_friendly_name())) is not None:
            constant = ov.op.Constant(make_shareable(array), shared_memory=True)
            parameter.output(0).replace(constant.output(0))
            model.remove_parameter(parameter)
    model.validate_nodes_and_infer_types()
    guards.guard(ov, model)
    if graph.bfloat16_values:
        precision.keep_float32(ov, _get_core(), model, graph.bfloat16_values)
    return model


def make_shareable(array: Array) -> Array:
    """OpenVINO shares only contiguous arrays that are flagged writable, although it only reads them."""
    flags = array.flags
    if not flags.c_contiguous:
        return np.ascontiguousarray(array)
    if flags.writeable:
        return array
    interface = {**array.__array_interface__, "data": (array.__array_interface__["data"][0], False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
