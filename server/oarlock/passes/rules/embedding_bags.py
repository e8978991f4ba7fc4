"""Fuses the lookup and pooling of many id slots into one step. Unfused, each slot lowers to about 40 small nodes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import check_op_versions
from oarlock.passes.registry import whole_graph
from oarlock.program import Op

_MAX_VERSIONS = {"lookup_table": 1, "lookup_table_v2": 0, "sequence_pool": 0, "concat": 0}


class _EmbeddingBag(NamedTuple):
    """pooled = sequence_pool(lookup_table(table, ids))"""

    lookup: Op
    pool: Op
    attrs: tuple[tuple[str, Any], ...]
    row_shape: tuple[int | None, ...]  # the shape of one pooled row

    @property
    def pooled(self) -> str:
        return self.pool.output_names[0]


@whole_graph("embedding_bag_fuse_pass")
def fuse_embedding_bags(graph: Graph, declined: dict[str, str]) -> int:
    """Adjacent inputs of a concat are fused into one output. Other bags share an op if their ids are feeds."""
    ops = graph.ops
    bags = {bag.pooled: bag for op in ops if op.type == "sequence_pool" and (bag := _match_bag(graph, op, declined))}
    bag_count = len(bags)
    for op in ops if bags else ():
        if op.type == "concat":
            _fuse_into_concat(graph, op, bags)
    groups = defaultdict(list)
    for bag in bags.values():
        if bag.lookup.inputs["Ids"][0] in graph.entry and len(bag.row_shape) == 1:
            groups[_get_fusion_key(graph, bag)].append(bag)
    fusable_groups = [group for group in groups.values() if len(group) > 1]
    for group in fusable_groups:
        graph.replace(_list_ops(group)[::-1], [_make_fused_op(group, [bag.pooled for bag in group])])
    return bag_count - len(bags) + sum(map(len, fusable_groups))


def _match_bag(graph: Graph, pool: Op, declined: dict[str, str]) -> _EmbeddingBag | None:
    lookup = graph.producer(embeddings := pool.inputs["X"][0])
    if lookup is None or lookup.type not in ("lookup_table", "lookup_table_v2"):
        return None
    ids, table = lookup.inputs["Ids"][0], graph.constant(lookup.input("W"))
    attrs_by_op = [graph.attrs(lookup), graph.attrs(pool)]
    if version_mismatch := check_op_versions(graph, [lookup, pool], _MAX_VERSIONS):
        declined[pool.label] = version_mismatch.reason
    elif not graph.has_single_use(embeddings) or graph.block_by_op[lookup] is not graph.block_by_op[pool]:
        declined[pool.label] = f"{embeddings} is fetched or read by another op"
    elif not (graph.is_stable(ids) and graph.is_stable(pool.output_names[0])):
        declined[pool.label] = f"{ids} or {pool.output_names[0]} is written more than once"
    elif table is None or table.ndim != 2 or None in attrs_by_op or graph.type(ids).shape[1:] not in ((), (1,)):
        declined[pool.label] = "the table is not a constant matrix, or the ids do not have shape [N] or [N, 1]"
    else:
        attrs = tuple(item for op_attrs in attrs_by_op for item in (op_attrs or {}).items())
        return _EmbeddingBag(lookup, pool, attrs, graph.type(embeddings).shape[1:])
    return None


def _get_fusion_key(graph: Graph, bag: _EmbeddingBag) -> tuple[Any, ...]:
    ids_rank = graph.type(bag.lookup.inputs["Ids"][0]).rank
    return graph.block_by_op[bag.pool], bag.attrs, bag.row_shape, graph.type(bag.pooled).dtype, ids_rank


def _fuse_into_concat(graph: Graph, concat: Op, bags: dict[str, _EmbeddingBag]) -> None:
    """Removes the fused bags from `bags`."""
    attrs, names = graph.attrs(concat), concat.inputs["X"]
    if attrs is None or bags.keys().isdisjoint(names) or not (axis := attrs["axis"] % graph.type(names[0]).rank):
        return

    def get_input_key(name: str) -> tuple[Any, ...] | None:
        is_fusable = (
            name in bags
            and graph.has_single_use(name)
            and graph.block_by_op[bags[name].pool] is graph.block_by_op[concat]
        )
        return _get_fusion_key(graph, bags[name]) if is_fusable else None

    old_ops, new_ops, parts = [], [], []
    for key, adjacent in [(key, list(adjacent)) for key, adjacent in itertools.groupby(names, get_input_key)]:
        if key is None or len(adjacent) < 2:
            parts += adjacent
            continue
        group = [bags.pop(name) for name in adjacent]
        old_ops += _list_ops(group)
        parts.append(graph.make_unique_name(adjacent[0]))
        new_ops.append(_make_fused_op(group, parts[-1:]))
        if len(group[0].row_shape) > 1:
            sizes = enumerate(group[0].row_shape, 1)
            shape = [-1, *((size or 0) * (len(adjacent) if index == axis else 1) for index, size in sizes)]
            parts[-1] = graph.make_unique_name(adjacent[0])
            new_ops.append(Op("reshape2", {"X": new_ops[-1].output_names}, {"Out": parts[-1:]}, {"shape": shape}))
    if new_ops:
        new_concat = Op("concat", {"X": parts}, concat.outputs, {"axis": axis})
        graph.replace(
            [*old_ops, concat], [*new_ops, new_concat if len(parts) > 1 else Op("assign", {"X": parts}, concat.outputs)]
        )


def _list_ops(group: Sequence[_EmbeddingBag]) -> list[Op]:
    return [op for bag in group for op in (bag.lookup, bag.pool)]


def _make_fused_op(group: Sequence[_EmbeddingBag], outputs: list[str]) -> Op:
    ids, tables = ([bag.lookup.inputs[slot][0] for bag in group] for slot in ("Ids", "W"))
    inputs = {"Ids": ids, "W": tables if len(set(tables)) > 1 else tables[:1]}
    return Op("embedding_bags", inputs, {"Out": outputs}, dict(group[0].attrs))
