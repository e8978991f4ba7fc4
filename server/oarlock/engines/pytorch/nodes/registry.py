"""A rule is a function of a node's operands. Its keyword-only parameters are the attributes that it supports."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from oarlock.engines.pytorch.tensors import TORCH_DTYPES
from oarlock.program.graph_signature import NodeSignature

Function = TypeVar("Function", bound=Callable[..., Any])

ALL_BUT_FIRST = range(1, 8)


@dataclass(frozen=True)
class NodeRule:
    """A function that declares the keyword `device` or `output_count` is given that too."""

    function: Callable[..., Any]
    host_operands: Collection[int] = ()  # sizes and axes, which it reads with `tolist`
    index_operand: int | None = None  # arrives as Indexes
    reads_only_shape: bool = False
    may_grow: bool = False  # small operands can give a large result
    synchronises: bool = False  # it waits for the device, to learn a size or a condition
    supports: Callable[[NodeSignature], bool] = lambda node: True

    @functools.cached_property
    def keywords(self) -> set[str]:
        parameters = inspect.signature(self.function).parameters.values() if inspect.isfunction(self.function) else ()
        return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}

    def bind_attributes(
        self, attrs: Mapping[str, Any], device: torch.device | str, output_count: int
    ) -> Callable[..., Any]:
        context = {"device": device, "output_count": output_count}
        keywords = {**attrs, **{name: value for name, value in context.items() if name in self.keywords}}
        return functools.partial(self.function, **keywords) if keywords else self.function


NODE_RULES: dict[str, NodeRule] = {}


def translates(*op_types: str, **details: Any) -> Callable[[Function], Function]:
    """`details` are the fields of NodeRule."""

    def register_rule(function: Function) -> Function:
        NODE_RULES.update(dict.fromkeys(op_types, NodeRule(function, **details)))
        return function

    return register_rule


def supports_node(node: NodeSignature) -> bool:
    """The result is the same on the CPU and on a GPU, so that tests on the CPU cover the same plans."""
    rule = NODE_RULES.get(node.op_type)
    has_known_dtypes = all(operand.dtype in TORCH_DTYPES for operand in (*node.inputs, *node.outputs))
    return rule is not None and has_known_dtypes and rule.keywords.issuperset(node.attrs) and rule.supports(node)


def has_float_input(node: NodeSignature) -> bool:
    """CUDA has no integer kernels for matrix products, convolutions or pooling."""
    return TORCH_DTYPES[node.inputs[0].dtype].is_floating_point
