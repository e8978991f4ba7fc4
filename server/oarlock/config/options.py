"""How a program is prepared and run."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from oarlock.engines.registry import resolve_engine_name
from oarlock.passes.pipeline import select_passes
from oarlock.program import Device
from oarlock_client.errors import InvalidArgumentError


@dataclass(frozen=True)
class Options:
    engine: str = "auto"
    """A preference: what that engine would not compute exactly runs on ONNX Runtime regardless."""
    device: str = "cpu"
    """One of cpu, cuda and cuda:N."""
    autotune: bool = True
    """Compile and select variants to suit the traffic. With False, equal requests get bit-identical outputs."""
    passes: bool | Collection[str] = True
    """All passes, none, or those named."""
    disabled_passes: Collection[str] = ()
    tuned: bool = True
    """Use the lower precision that `oarlock tune` saved beside the model, if it did."""
    threads: int | None = None
    """By default, as many as the cgroup quota and the affinity mask allow."""
    op_by_op: bool = False
    """One engine call for each op, for debugging and profiling."""
    gc_threshold: int = 0
    """Dead values are released once this many bytes have accumulated. Below zero, GC is off."""
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Shapes that replace those the model declares for its inputs; -1 is any size."""
    warm_up: bool = True
    warmup_shapes: Sequence[Mapping[str, Sequence[int]]] = ()
    """Input shapes to compile for and run at load."""
    compile_cache_bytes: int = 256 << 20
    """The memory allowed for autotuned variants on the CPU."""
    device_cache_bytes: int | None = None
    """The same on a GPU. By default, a sixteenth of its memory."""
    cache_dir: str | None = field(default_factory=lambda: os.environ.get("OARLOCK_CACHE_DIR") or None)
    """A directory that keeps compiled graphs between starts. Without one, nothing is written."""
    cache_dir_bytes: int = 2 << 30
    """How large that directory may grow."""
    context_cache_size: int = 8
    """How many prepared signatures of feeds and fetches are kept."""

    def __post_init__(self) -> None:
        resolve_engine_name(self.engine, Device.parse(self.device))
        if self.threads is not None and self.threads < 1:
            raise InvalidArgumentError(f"threads must be 1 or more, not {self.threads}")
        if self.context_cache_size < 0:
            raise InvalidArgumentError(f"context_cache_size must be 0 or more, not {self.context_cache_size}")
        select_passes(self.passes, self.disabled_passes)
