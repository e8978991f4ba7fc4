"""Compiles and runs ONNX graphs. Nothing outside this package imports OpenVINO, ONNX Runtime or PyTorch."""

from oarlock.engines.base import CompiledGraph, CompileOptions, Engine, EngineCosts, EngineError
from oarlock.engines.disk_cache import DiskCache
from oarlock.engines.onednn.engine import OneDnnEngine
from oarlock.engines.ort.engine import OrtEngine
from oarlock.engines.pytorch.engine import TorchEngine
from oarlock.engines.registry import (
    EngineSelection,
    assign_worker_device,
    get_engine,
    get_reference_engine,
    list_active_engines,
    list_engine_names,
    register_engine,
    release_activations,
    select_engines,
    trim_memory,
)

__all__ = [
    "CompileOptions",
    "CompiledGraph",
    "DiskCache",
    "Engine",
    "EngineCosts",
    "EngineError",
    "EngineSelection",
    "OneDnnEngine",
    "OrtEngine",
    "TorchEngine",
    "assign_worker_device",
    "get_engine",
    "get_reference_engine",
    "list_active_engines",
    "list_engine_names",
    "register_engine",
    "release_activations",
    "select_engines",
    "trim_memory",
]
