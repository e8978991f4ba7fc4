"""Nodes that combine or order the elements along axes."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import has_float_input, translates

Reduction = Callable[[Tensor, Sequence[int]], Tensor]  # keeps the reduced axes


def _reduce_extreme(x: Tensor, axes: Sequence[int], *, is_maximum: bool) -> Tensor:
    if all(x.shape[axis] for axis in axes):
        return (torch.amax if is_maximum else torch.amin)(x, tuple(axes), keepdim=True)
    low, high = (-math.inf, math.inf) if x.is_floating_point() else (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return x.new_full([1 if axis in axes else size for axis, size in enumerate(x.shape)], low if is_maximum else high)


def _register_reduction(op_type: str, reduction: Reduction, **details: object) -> None:
    @translates(op_type, host_operands=[1], **details)
    def reduce_axes(
        x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axis_list = [] if axes is None else [axis % x.ndim for axis in axes.tolist()]
        if not x.ndim or (not axis_list and noop_with_empty_axes):
            return x
        axis_list = axis_list or list(range(x.ndim))
        result = reduction(x, axis_list)
        return result if keepdims else result.squeeze(axis_list)


_register_reduction("ReduceSum", lambda x, axes: x.sum(axes, keepdim=True, dtype=x.dtype))
_register_reduction("ReduceMean", lambda x, axes: x.mean(axes, keepdim=True), supports=has_float_input)
_register_reduction("ReduceMax", functools.partial(_reduce_extreme, is_maximum=True))
_register_reduction("ReduceMin", functools.partial(_reduce_extreme, is_maximum=False))
_register_reduction(
    "ReduceProd", lambda x, axes: functools.reduce(lambda y, axis: y.prod(axis, keepdim=True, dtype=x.dtype), axes, x)
)


@translates("ArgMax")
def find_maximum(x: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    return x.argmax(axis, keepdim=bool(keepdims))


@translates("ArgMin")
def find_minimum(x: Tensor, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    return x.argmin(axis, keepdim=bool(keepdims))


@translates("TopK", host_operands=[1])
def find_top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1) -> Sequence[Tensor]:
    """torch.topk orders equal elements arbitrarily, and the lower index must come first."""
    return [result.narrow(axis, 0, int(k)) for result in x.sort(stable=True, dim=axis, descending=bool(largest))]


@translates("CumSum", host_operands=[1])
def accumulate_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    dim = int(axis)
    sums = (x.flip(dim) if reverse else x).cumsum(dim, dtype=x.dtype)
    if exclusive and x.shape[dim]:
        sums = torch.cat([torch.zeros_like(sums.narrow(dim, 0, 1)), sums.narrow(dim, 0, x.shape[dim] - 1)], dim)
    return sums.flip(dim) if reverse else sums


@translates("Softmax")
def apply_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@translates("LogSoftmax")
def apply_log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)
