"""Ops that concatenate or split tensors."""

import functools

from oarlock.ops import Builder, Ints, Value, lowers
from oarlock.ops.families.tensor.common import ensure_1d, normalise_axis, split_elements
from oarlock.ops.lowering.value import LodSource


@lowers("concat", operands={"axis": ["AxisTensor"]}, lod=None)
def concat(g: Builder, x: list[Value], *, axis: int = 0) -> Value:
    parts = [ensure_1d(g, g.like(x[0], part)) for part in x]
    parts = [part for part in parts if part.type.size != 0] or parts
    axis = normalise_axis(axis, parts[0].rank)
    lod = x[0].lod
    if lod and axis == 0 and len(x) > 1:  # concatenating rows concatenates the LoDs
        sources = tuple(part.lod for part in x if part.lod)
        lod = LodSource(lod.variable, parts=sources) if len(sources) == len(x) else None
    return (parts[0] if len(parts) == 1 else g.Concat(*parts, axis=axis)).with_lod(lod)


@lowers("stack", outputs=["Y"])
def stack(g: Builder, x: list[Value], *, axis: int = 0) -> Value:
    if any(part.rank for part in x):  # models that predate 0-d tensors mix them with one-element vectors
        x = [ensure_1d(g, part) for part in x]
    axis = normalise_axis(axis, x[0].rank + 1)
    return concat(g, [g.unsqueeze(part, axis) for part in x], axis=axis)


@lowers("partial_concat", "partial_sum")
def lower_partial_concat_or_sum(g: Builder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    tails = [g.slice(part, 1, start_index) for part in x]
    parts = [tail if length < 0 else g.slice(tail, 1, 0, length) for tail in tails]
    return concat(g, parts, axis=1) if g.op.type == "partial_concat" else functools.reduce(g.Add, parts)


def _split_by_sizes(g: Builder, x: Value, axis: int, sizes: list[int | Value]) -> list[Value]:
    return [x] if len(sizes) == 1 else g.node("Split", x, g.ints(sizes), axis=axis, output_count=len(sizes))


def _split_evenly(g: Builder, x: Value, axis: int, part_count: int) -> list[Value]:
    return _split_by_sizes(g, x, axis, [g.dim(x, axis) / part_count] * part_count)


@lowers("split", operands={"axis": ["AxisTensor"], "sections": ["SectionsTensorList"]})
def split(g: Builder, x: Value, *, sections: Ints = (), num: int = 0, axis: int = 0) -> list[Value]:
    axis, sizes = normalise_axis(axis, x.rank), split_elements(g, sections)
    if not sizes:
        return _split_evenly(g, x, axis, num)
    if -1 in sizes:
        sizes[sizes.index(-1)] = g.dim(x, axis) - sum(size for size in sizes if size != -1)
    return _split_by_sizes(g, x, axis, sizes)


def _unstack_axis(g: Builder, x: Value, axis: int, part_count: int) -> list[Value]:
    axis = normalise_axis(axis, x.rank)
    return [g.squeeze(part, axis) for part in _split_by_sizes(g, x, axis, [1] * part_count)]


@lowers("unstack", outputs=["Y"], lod=None, ignores=["num"])
def unstack(g: Builder, x: Value, *, axis: int = 0) -> list[Value]:
    return _unstack_axis(g, x, axis, len(g.op.outputs["Y"]))


@lowers("unbind")
def unbind(g: Builder, x: Value, *, axis: int = 0) -> list[Value]:
    return _unstack_axis(g, x, axis, len(g.op.outputs["Out"]))
