"""The interface between the runtime and an engine."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from oarlock.engines.disk_cache import DiskCache
from oarlock.program import HOST, Array, Device, DeviceTensor
from oarlock.program.graph_signature import GraphSignature
from oarlock.program.onnx_graph import OnnxGraph
from oarlock.program.precision import Precision

# The libraries prefix a message with the source locations that it passed through.
_SOURCE_LOCATIONS = re.compile(
    r"Exception from \S+|Check '.*?' failed at \S+|\S+\.(?:cc|cpp|h|hpp):\d+|\[ONNXRuntimeError\] : \d+ : \w+ :"
    r"|Non-zero status code returned while running|Status Message:(?:.*? was false\.)?"
)
_OUT_OF_MEMORY = re.compile("bad_alloc|[Ff]ailed to allocate|out of memory|can't allocate memory|ALLOC_FAILED")


class EngineError(Exception):
    """An engine rejected a graph or its inputs. The message names the node, and so the Paddle op."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(_SOURCE_LOCATIONS.sub("", message).split())[:600])

    @property
    def is_out_of_memory(self) -> bool:
        return _OUT_OF_MEMORY.search(str(self)) is not None


class EngineCosts(NamedTuple):
    call_seconds: float  # the overhead of one call
    new_shape_seconds: float  # what a dynamic-shape graph spends once on each shape


class DeviceMemory(NamedTuple):
    allocated_bytes: int  # held by this process's tensors
    reserved_bytes: int  # held by this process's allocator, cached blocks included
    total_bytes: int


@dataclass(frozen=True)
class CompileOptions:
    thread_count: int = 1  # for each run
    stream_count: int = 1  # how many runs may proceed concurrently
    disk_cache: DiskCache | None = None  # unused by an engine that compiles about as fast as it would read
    profile_directory: str | None = None  # if set, time each layer, and write scratch files here
    host_inputs: frozenset[str] = frozenset()  # for a device: the graph inputs that arrive as NumPy arrays
    host_outputs: frozenset[str] = frozenset()  # for a device: the graph outputs to return as NumPy arrays
    is_recurring: bool = False  # the graph's shapes recur, which repays a slower compilation


class LayerTime(NamedTuple):
    kernel: str  # the engine's name for the layer
    source: str  # text that contains the names of the layer's ONNX nodes, or of their outputs
    seconds: float  # in a typical run after the first


class CompiledGraph(ABC):
    """May be run from many threads. It never writes to its inputs, and never reuses its outputs' buffers."""

    nbytes: int | None = None  # the memory that it holds, if the engine can measure that

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Inputs and outputs are arrays, or DeviceTensors for an engine on a device. Raises EngineError."""

    def run_split(self, inputs: Sequence[Array], rows_per_part: int | None) -> list[Array]:
        """Run parts of the batch concurrently, by default one part for each stream. See `Engine.can_split_batches`."""
        raise NotImplementedError

    @abstractmethod
    def get_layer_times(self) -> list[LayerTime]:
        """The layers in execution order. Call it once, after two or more runs with a `profile_directory`."""


class Engine(ABC):
    """Declares what a library can compute and at what cost. Constructing a CPU engine does not import its library."""

    name: ClassVar[str]
    costs: ClassVar[EngineCosts]
    device_kinds: ClassVar[tuple[str, ...]] = ("cpu",)
    """The devices that `engine=name` may be combined with."""
    automatic_device_kinds: ClassVar[tuple[str, ...]] = ()
    """The devices on which `engine="auto"` prefers it."""
    is_reference: ClassVar[bool] = False
    """It computes every graph exactly, and runs what the preferred engine does not support."""
    placement_attribute: ClassVar[str | None] = None
    """The op attribute with which passes assign ops to it. Without one, it is assigned every op that it supports."""
    supports_empty_tensors: ClassVar[bool] = True
    can_split_batches: ClassVar[bool] = False
    """Its graphs implement `run_split`."""
    specialises_recurring_graphs: ClassVar[bool] = False
    """`CompileOptions.is_recurring` gives a faster graph, even if the shapes were already fixed."""

    def __init__(self, device: Device = HOST) -> None:
        self.device = device  # where its graphs' inputs and outputs are

    @abstractmethod
    def supports_graph(self, signature: GraphSignature) -> bool:
        """Whether it computes these nodes as exactly as Paddle does."""

    @abstractmethod
    def compile_graph(self, graph: OnnxGraph, options: CompileOptions) -> CompiledGraph:
        """Raises EngineError."""

    def get_unsupported_precision_reason(self, precision: Precision) -> str | None:
        return f"the {self.name} engine does not run {precision}"

    def load_library(self) -> None:  # noqa: B027
        """Import the library now. That holds the GIL, so a model that may need it later does so before it serves."""

    def release_activations(self) -> None:  # noqa: B027
        """Free the buffers that idle compiled graphs keep between runs. Safe at any time."""

    def release_memory(self) -> None:  # noqa: B027
        """Return the allocator's unused memory to the system. Safe at any time."""

    # An engine whose device is not the host overrides the rest.

    @classmethod
    def count_devices(cls, device_kind: str) -> int:
        return 1

    def use_stream(self) -> AbstractContextManager[object]:
        """Queue this thread's copies and runs on a stream of its own. Leaving the block waits for that stream."""
        return nullcontext()

    def copy_to_device(self, array: Array) -> DeviceTensor:
        raise NotImplementedError

    def copy_to_host(self, tensor: DeviceTensor) -> Array:
        raise NotImplementedError

    def get_memory_usage(self) -> DeviceMemory | None:
        """None if the engine uses host memory."""
        return None
