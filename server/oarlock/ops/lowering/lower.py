"""Applies an op's lowering to the values in a graph."""

from collections.abc import Mapping
from typing import Any

from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.value import Value
from oarlock.ops.registry import OpDefinition
from oarlock.ops.types import Unsupported
from oarlock.program import Op, VarKind


def lower_op(builder: Builder, definition: OpDefinition, op: Op, values: Mapping[str, Value]) -> dict[str, Value]:
    """Add the op's nodes to the graph, and return the values of the variables it writes."""
    builder.op = op
    try:
        arguments = definition.bind(op)
        keyword_arguments: dict[str, Any] = {}
        for argument in arguments:
            parameter, operands = argument.parameter, [values[name] for name in argument.names]
            if non_tensor := next((value for value in operands if value.type.kind is not VarKind.TENSOR), None):
                raise Unsupported(f"input {parameter.name} must be a tensor, got a {non_tensor.type.kind.value}")
            if not operands:
                keyword_arguments[parameter.name] = argument.value
            elif parameter.is_slot:
                keyword_arguments[parameter.name] = operands if parameter.is_list else operands[0]
            else:
                keyword_arguments[parameter.name] = parameter.convert_values(builder, operands)
        results: dict[str, Value] = dict(definition.pair_outputs(op, definition.function(builder, **keyword_arguments)))
    except Unsupported:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Definitions assume well-formed ops, but a corrupt file can hold any attributes and ranks.
        raise Unsupported(f"attributes are incompatible with the inputs ({type(error).__name__}: {error})") from error
    if definition.lod is None:
        return results
    lod_source = definition.get_lod_source(arguments)
    return {name: value.with_lod(values[lod_source].lod if lod_source else None) for name, value in results.items()}
