"""The requests on which a model is tuned, and their split into a search set and a held-out set."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.program import Tensor
from oarlock.runtime import Model
from oarlock_client.errors import InvalidArgumentError, OarlockError

_MIN_UNSPLIT_SOURCE_COUNT = 20  # with fewer files, each row of a file is a sample


@dataclass(frozen=True, eq=False)
class Sample:
    source: str  # the file; samples of one source are correlated, so they go to the same set
    feeds: Mapping[str, Tensor]

    @property
    def element_count(self) -> int:
        return sum(np.asarray(tensor).size for tensor in self.feeds.values())

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tensor.shape for _, tensor in sorted(self.feeds.items()))

    def compute_digest(self) -> bytes:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.feeds.items()):
            digest.update(repr((name, tensor.shape, getattr(tensor, "lod", None))).encode())
            digest.update(np.asarray(tensor).tobytes())
        return digest.digest()

    def run_model(self, model: Model, fetch: Sequence[str] | None = None) -> dict[str, Tensor]:
        try:
            return model.run(self.feeds, fetch)
        except OarlockError as error:
            raise type(error)(f"{self.source}: {error}") from None


def validate_samples(model: Model, samples: Iterable[Sample]) -> list[Sample]:
    valid_samples = []
    for sample in samples:
        try:
            feeds = model.validate_feeds(sample.feeds, convert=True)
            if feeds.keys() != {spec.name for spec in model.inputs}:
                raise InvalidArgumentError(
                    f"a sample must contain exactly the inputs {[spec.name for spec in model.inputs]}"
                )
            if non_finite := [name for name, tensor in feeds.items() if not np.isfinite(np.asarray(tensor)).all()]:
                raise InvalidArgumentError(f"{non_finite[0]!r} contains NaN or infinity")
        except OarlockError as error:
            raise type(error)(f"{sample.source}: {error}") from None
        valid_samples.append(Sample(sample.source, feeds))
    if len({sample.source for sample in valid_samples}) < _MIN_UNSPLIT_SOURCE_COUNT and model.are_rows_independent:
        return [row for sample in valid_samples for row in _split_into_rows(sample)]
    return valid_samples


def split_samples(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Half the sources for calibration and search, and half to hold out. Duplicate samples are removed.

    The samples' hashes determine the halves, so neither the files' names nor their order biases them.
    """
    samples_by_source: dict[str, list[Sample]] = {}
    for _, sample in sorted({sample.compute_digest(): sample for sample in samples}.items()):
        samples_by_source.setdefault(sample.source, []).append(sample)
    groups = list(samples_by_source.values())
    search_samples = [sample for group in groups[1::2] for sample in group]
    return search_samples, [sample for group in groups[::2] for sample in group]


def _split_into_rows(sample: Sample) -> Iterator[Sample]:
    row_counts = {len(tensor) if type(tensor) is np.ndarray and tensor.ndim else 0 for tensor in sample.feeds.values()}
    if len(row_counts) > 1 or max(row_counts) < 2:
        yield sample
        return
    for row in range(max(row_counts)):
        feeds = {name: np.asarray(tensor)[row : row + 1] for name, tensor in sample.feeds.items()}
        yield Sample(f"{sample.source}[{row}]", feeds)
