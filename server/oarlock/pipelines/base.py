"""The interface that every pipeline implements, and the state of one request."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from oarlock.program import Array
from oarlock.runtime import Model
from oarlock_client.errors import DeadlineExceededError

if TYPE_CHECKING:
    from oarlock.pipelines.images import EncodedImage

Result: TypeAlias = dict[str, Any]  # JSON types only, so that every API returns the same value
ImageSource: TypeAlias = bytes | bytearray | memoryview | str | os.PathLike[str] | Array

MAX_PIXELS = 128_000_000
_DECODE_BYTES_PER_PIXEL = 11  # three copies: as stored, as upright RGB, and as an array
_INFERENCE_BYTES_PER_PIXEL = 128  # of a network's input
_MAX_INFERENCE_PIXELS = 4 << 20


class PipelineContext:
    """One request's deadline, and the seconds that it has spent in each stage, summed over threads."""

    def __init__(self, deadline: float | None = None, single_threaded: bool = False) -> None:
        self.deadline = deadline
        self.single_threaded = single_threaded  # other requests occupy the other cores
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._lock = threading.Lock()

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Raises DeadlineExceededError if the deadline has passed before the stage starts."""
        start_time = time.monotonic()
        if self.deadline is not None and start_time >= self.deadline:
            raise DeadlineExceededError(f"the deadline passed before the stage {name!r}")
        yield
        with self._lock:
            self.seconds[name] += time.monotonic() - start_time


class Pipeline:
    """`predict` may be called from many threads. Calls share no state."""

    kind: str
    models: Sequence[Model]
    configured_paths: Sequence[Path] = ()  # the files and directories that its settings name
    max_pixels = MAX_PIXELS

    def predict(self, image: ImageSource, *, deadline: float | None = None) -> Result:
        """`image` is a file's bytes, its path, or a uint8 array in RGB order. `deadline` is by time.monotonic."""
        return self.run(self.open(image), PipelineContext(deadline))

    def open(self, image: ImageSource) -> "EncodedImage":
        """Read only the header, and reject an unsupported format or an image larger than `max_pixels`."""
        from oarlock.pipelines.images import EncodedImage

        return EncodedImage(image, self.max_pixels)

    def estimate_bytes(self, image: "EncodedImage") -> int:
        inference_pixel_count = min(image.pixel_count, _MAX_INFERENCE_PIXELS)
        return image.pixel_count * _DECODE_BYTES_PER_PIXEL + inference_pixel_count * _INFERENCE_BYTES_PER_PIXEL

    def run(self, image: "EncodedImage", context: PipelineContext) -> Result:
        with context.time_stage("decode"):
            pixels = image.decode()
        return self.run_inference(pixels, context)

    def run_inference(self, pixels: Array, context: PipelineContext) -> Result:
        raise NotImplementedError

    def close(self) -> None:
        for model in self.models:
            model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def round_score(score: float) -> float:
    """Compiled variants of one model differ in the sixth decimal, and the traffic determines which one runs."""
    return round(float(score), 3)
