"""Runs shard workers as Ray Data actors. They read the model and the input, and only the driver writes."""

import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa

from oarlock.datasets.journal import EncodedChunk
from oarlock.datasets.sources import Shard
from oarlock.datasets.worker import ShardWorker
from oarlock.ops.plugins import import_plugins
from oarlock_client.errors import InvalidArgumentError, OarlockError, UnavailableError

_MAX_BLOCK_COUNT = 10_000  # the driver has to put each block into the object store


def run_on_ray(
    address: str, create_worker: Callable[[], ShardWorker], shards: Sequence[Shard], start_row: int, uses_gpu: bool
) -> Generator[EncodedChunk, None, None]:
    """Ray retries a shard if its actor or its node fails."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InvalidArgumentError("running on Ray needs Oarlock's `ray` extra") from None

    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level="error")
        if uses_gpu and not ray.cluster_resources().get("GPU"):  # the actors would wait indefinitely
            raise InvalidArgumentError(f"device is cuda, but the Ray cluster at {address} has no GPU")
        dataset = _build_dataset(create_worker, shards, start_row, uses_gpu)
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            for item in batch["item"]:
                if isinstance(chunk_or_error := pickle.loads(item.as_buffer()), Exception):
                    raise chunk_or_error
                yield chunk_or_error
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise UnavailableError(f"Ray at {address}: {error}") from error
    finally:
        if owns_connection:
            ray.shutdown()


def _build_dataset(
    create_worker: Callable[[], ShardWorker], shards: Sequence[Shard], start_row: int, uses_gpu: bool
) -> Any:
    import ray.data

    items = [{"item": pickle.dumps(shard)} for shard in shards]
    dataset = ray.data.from_items(items, override_num_blocks=min(len(items), _MAX_BLOCK_COUNT))
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    resource_names, available = ("CPU", "GPU") if uses_gpu else ("CPU",), ray.available_resources()
    actor_count = max(1, min(len(items), *(int(available.get(name, 1)) for name in resource_names)))
    plugins = os.environ.get("OARLOCK_PLUGINS", "").replace(",", " ").split()
    return dataset.map_batches(
        _ShardActor,
        fn_constructor_args=(create_worker, start_row, plugins),
        batch_size=1 if uses_gpu else None,  # in shards; Ray requires a batch size with num_gpus
        batch_format="pyarrow",
        num_cpus=1,
        num_gpus=1 if uses_gpu else None,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(items), initial_size=actor_count),
    )


class _ShardActor:
    """Returns a job's errors as results. Ray would wrap a raised error, or restart the actor indefinitely."""

    def __init__(self, create_worker: Callable[[], ShardWorker], start_row: int, plugins: Sequence[str]) -> None:
        self._create_worker, self._start_row, self._plugins = create_worker, start_row, plugins
        self._worker: ShardWorker | None = None

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        try:
            if self._worker is None:
                import_plugins(self._plugins)
                self._worker = self._create_worker()
            shards = map(pickle.loads, batch["item"].to_pylist())
            yield from map(_pickle_to_table, self._worker.run_shards(shards, self._start_row))
        except (OarlockError, OSError) as error:
            yield _pickle_to_table(error)


def _pickle_to_table(item: object) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})
