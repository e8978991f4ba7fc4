"""Engines by name, and which of them a model's `engine` and `device` options select."""

import threading
from typing import NamedTuple, TypeVar

from oarlock.engines.base import Engine
from oarlock.program import HOST, Device
from oarlock.system.memory import trim_heap
from oarlock_client.errors import InvalidArgumentError

AUTO = "auto"

EngineType = TypeVar("EngineType", bound=type[Engine])

_engine_types: dict[str, type[Engine]] = {}
_engines: dict[tuple[str, Device], Engine] = {}
_lock = threading.Lock()


class EngineSelection(NamedTuple):
    preferred: Engine
    reference: Engine  # runs what `preferred` does not support
    is_automatic: bool  # autotuning may run a region on either


def register_engine(engine_type: EngineType) -> EngineType:
    _engine_types[engine_type.name] = engine_type
    return engine_type


def list_engine_names() -> list[str]:
    return [AUTO, *_engine_types]


def get_engine(name: str, device: Device = HOST) -> Engine:
    """The process's one instance for `device`. Raises InvalidArgumentError if the machine lacks that device."""
    key = name, device if device == HOST else device._replace(ordinal=device.ordinal or 0)
    with _lock:
        if key not in _engines:
            _engines[key] = _engine_types[name](key[1])
        return _engines[key]


def get_reference_engine() -> Engine:
    return get_engine(next(name for name, engine_type in _engine_types.items() if engine_type.is_reference))


def resolve_engine_name(name: str, device: Device) -> str:
    """The engine that `engine=name` prefers on `device`. It does not check that the machine has the device."""
    if name == AUTO:
        return next(key for key, engine in _engine_types.items() if device.kind in engine.automatic_device_kinds)
    if name not in _engine_types:
        raise InvalidArgumentError(f"engine must be one of {', '.join(list_engine_names())}, not {name!r}")
    if device.kind not in (device_kinds := _engine_types[name].device_kinds):
        raise InvalidArgumentError(
            f"the {name} engine runs on {' or '.join(device_kinds)}, but device is {device}; change engine or device"
        )
    return name


def select_engines(name: str, device_name: str) -> EngineSelection:
    device = Device.parse(device_name)
    preferred = get_engine(resolve_engine_name(name, device), device)
    return EngineSelection(preferred, get_reference_engine(), name == AUTO and preferred.device == HOST)


def assign_worker_device(device_name: str, worker_index: int) -> str:
    """Distribute worker processes over the machine's GPUs, unless `device_name` has an index or is the CPU."""
    device = Device.parse(device_name)
    if device == HOST or device.ordinal is not None:
        return str(device)
    device_count = _engine_types[resolve_engine_name(AUTO, device)].count_devices(device.kind)
    return str(device._replace(ordinal=worker_index % max(device_count, 1)))


def list_active_engines() -> list[Engine]:
    """The engines that this process has constructed."""
    with _lock:
        return list(_engines.values())


def release_activations() -> None:
    for engine in list_active_engines():
        engine.release_activations()


def trim_memory() -> None:
    """Return the engines' and the heap's unused memory to the system."""
    for engine in list_active_engines():
        engine.release_memory()
    trim_heap()
