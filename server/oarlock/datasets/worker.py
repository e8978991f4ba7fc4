"""Converts shards of a data set to encoded results, in input order."""

import time
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from oarlock.datasets.journal import EncodedChunk
from oarlock.datasets.scorers import Scorer
from oarlock.datasets.sinks import Sink
from oarlock.datasets.sources import DatasetSource, InputChunk, Shard, floor_power_of_two

# Large enough to amortise a chunk's overhead, and small enough to balance the load and to repeat after a kill.
_TARGET_CHUNK_SECONDS, _TARGET_CHUNK_BYTES = 0.2, 4 << 20
_PENDING_CHUNKS_PER_THREAD = 3


class ShardWorker:
    def __init__(self, source: DatasetSource, scorer: Scorer, sink: Sink, thread_count: int) -> None:
        self._source, self._scorer, self._sink, self._thread_count = source, scorer, sink, thread_count
        self._chunk_size = 1  # in rows

    def run_shards(self, shards: Iterable[Shard], start_row: int) -> Generator[EncodedChunk, None, None]:
        """The results from `start_row` on. The number of chunks that the caller has not consumed is bounded."""
        pool, pending = ThreadPoolExecutor(self._thread_count, "oarlock-rows"), deque[Future[EncodedChunk]]()
        max_pending_count = _PENDING_CHUNKS_PER_THREAD * self._thread_count
        try:
            for shard in shards:
                for chunk in self._source.read_chunks(shard, start_row, lambda: self._chunk_size):
                    pending.append(pool.submit(self._process_chunk, chunk))
                    while pending and (pending[0].done() or len(pending) >= max_pending_count):
                        yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _process_chunk(self, chunk: InputChunk) -> EncodedChunk:
        start_time = time.perf_counter()
        scored = self._scorer.score_rows(chunk.parse_rows())
        content = self._sink.encode_rows(scored)
        if success_count := len(scored.keys) - len(scored.errors):  # failed rows are cheap, and would skew the estimate
            growth = min(_TARGET_CHUNK_SECONDS / (time.perf_counter() - start_time), _TARGET_CHUNK_BYTES / len(content))
            max_size = 4 * max(success_count, self._chunk_size // 4)
            self._chunk_size = floor_power_of_two(min(success_count * growth, max_size))
        error_index = min(scored.errors, default=None)
        first_error = None if error_index is None else f"{scored.keys[error_index]}: {scored.errors[error_index]}"
        return EncodedChunk(chunk.start, chunk.stop, len(scored.keys), len(scored.errors), first_error, content)
