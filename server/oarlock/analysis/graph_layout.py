"""Lays out a graph like a commit graph: one op per row, and each value in a vertical lane down to its last reader."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from oarlock.program import HOST, Device, Op


@dataclass(eq=False)
class GraphRow:
    op: Op
    depth: int = 0  # of nested control flow
    device: Device = HOST
    is_transfer: bool = False  # `op` stands for a copy of its one input to `device`
    producers: list["GraphRow"] = field(default_factory=list)
    lane: int = 0
    index: int = 0
    last_reader_index: int = 0


def lay_out_graph(rows: Iterable[GraphRow]) -> list[GraphRow]:
    """Takes `rows` in execution order, and sets their producers, lanes and indexes. Weights have no rows."""
    rows = _move_feeds_to_first_readers(list(_link_producers(rows)))
    for index, row in enumerate(rows):
        row.index = row.last_reader_index = index
        for producer in row.producers:
            producer.last_reader_index = index
    free_lanes: set[int] = set()
    lane_count = 0
    for row in rows:
        ending_lanes = [producer.lane for producer in row.producers if producer.last_reader_index == row.index]
        row.lane = min(ending_lanes or free_lanes or [lane_count])
        lane_count = max(lane_count, row.lane + 1)
        free_lanes.update(ending_lanes, [row.lane])
        if row.last_reader_index > row.index:
            free_lanes.remove(row.lane)
    return rows


def _link_producers(rows: Iterable[GraphRow]) -> Iterator[GraphRow]:
    """An op reads the copy on its own device if there is one, and otherwise the original."""
    writers: dict[str, dict[Device, GraphRow]] = {}  # by variable, then by device; the original comes first
    for row in rows:
        copies = [writers[name] for name in row.op.input_names if name in writers]
        row.producers = list(dict.fromkeys(copy.get(row.device) or next(iter(copy.values())) for copy in copies))
        yield row
        for name in () if row.op.bodies else row.op.output_names:
            writers[name] = (writers.get(name, {}) if row.is_transfer else {}) | {row.device: row}


def _move_feeds_to_first_readers(rows: list[GraphRow]) -> list[GraphRow]:
    """Feed ops come first in a program, and from there each would occupy a lane."""
    pending_feeds = {producer for row in rows for producer in row.producers if producer.op.type == "feed"}
    ordered_rows = []
    for row in [row for row in rows if row not in pending_feeds]:
        ordered_rows += [producer for producer in row.producers if producer in pending_feeds]
        pending_feeds.difference_update(row.producers)
        ordered_rows.append(row)
    return ordered_rows
