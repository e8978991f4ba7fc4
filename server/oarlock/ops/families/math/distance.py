"""Vector norms and distances."""

import math

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.numeric import cast_to_bool, get_reduction_axes, reduce_axes, reduce_sum


def compute_norm(g: Builder, x: Value, order: float, axes: list[int], keepdims: bool = False) -> Value:
    if order == 2:
        return g.Sqrt(reduce_sum(g, x * x, axes, keepdims))
    if order == 1:
        return reduce_sum(g, g.Abs(x), axes, keepdims)
    if order == 0:
        return reduce_sum(g, g.like(x, cast_to_bool(g, x)), axes, keepdims)
    if math.isinf(order):
        return reduce_axes(g, "ReduceMax" if order > 0 else "ReduceMin", g.Abs(x), axes, keepdims)
    return g.Pow(reduce_sum(g, g.Pow(g.Abs(x), g.like(x, order)), axes, keepdims), g.like(x, 1 / order))


@lowers("p_norm", ignores=["epsilon"])
def p_norm(
    g: Builder, x: Value, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    return compute_norm(g, x, porder, get_reduction_axes(x, [axis], asvector), keepdim)


@lowers("norm", outputs=["Out", "Norm"])
def norm(g: Builder, x: Value, *, axis: int = 1, epsilon: float = 1e-10) -> tuple[Value, Value]:
    norms = g.Sqrt(reduce_sum(g, x * x, get_reduction_axes(x, [axis]), keepdims=True) + epsilon)
    return x / norms, norms


@lowers("l1_norm", lod=None)
def l1_norm(g: Builder, x: Value) -> Value:
    return compute_norm(g, x, 1, get_reduction_axes(x))


@lowers("squared_l2_norm", lod=None)
def squared_l2_norm(g: Builder, x: Value) -> Value:
    return g.reshape(reduce_sum(g, x * x, get_reduction_axes(x)), [1])


@lowers("dist", lod=None)
def dist(g: Builder, x: Value, y: Value, *, p: float = 2.0) -> Value:
    difference = x - y
    return compute_norm(g, difference, p, get_reduction_axes(difference))


def _clip_norm(g: Builder, x: Value, norms: Value, max_norm: float) -> Value:
    return x * g.Where(norms > max_norm, max_norm / norms, 1)


@lowers("clip_by_norm")
def clip_by_norm(g: Builder, x: Value, *, max_norm: float) -> Value:
    return _clip_norm(g, x, compute_norm(g, x, 2, get_reduction_axes(x)), max_norm)


@lowers("renorm")
def renorm(g: Builder, x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    other_axes = [other for other in range(x.rank) if other != axis % x.rank]
    return _clip_norm(g, x, compute_norm(g, x, p, other_axes, keepdims=True), max_norm)


@lowers("cos_sim", outputs=["Out", "XNorm", "YNorm"])
def cos_sim(g: Builder, x: Value, y: Value) -> tuple[Value, Value, Value]:
    x, y = g.Flatten(x, axis=1), g.Flatten(y, axis=1)
    x_norm, y_norm = compute_norm(g, x, 2, [1], keepdims=True), compute_norm(g, y, 2, [1], keepdims=True)
    return reduce_sum(g, x * y, [1], keepdims=True) / (x_norm * y_norm), x_norm, y_norm


@lowers("squared_l2_distance", outputs=["Out", "sub_result"])
def squared_l2_distance(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    difference = g.Flatten(x, axis=1) - g.Flatten(y, axis=1)
    return reduce_sum(g, difference * difference, [1], keepdims=True), difference
