"""Infers the type of every value by lowering each op in isolation, so that ops need no separate type rule."""

import functools
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass

from oarlock.ops.lowering.builder import Builder
from oarlock.ops.lowering.lower import lower_op
from oarlock.ops.lowering.signature import make_signature
from oarlock.ops.registry import (
    COMPLEX,
    CONTROL_FLOW_OPS,
    DYNAMIC_RANK,
    DefinitionVariant,
    OpDefinition,
    find_definition,
    get_definitions,
)
from oarlock.ops.support import UnsupportedOpsError
from oarlock.ops.types import DynamicRankError, TensorType, Unsupported
from oarlock.program import Block, Op, Program
from oarlock.program.dataflow import list_reads, list_writes
from oarlock.program.graph_signature import GraphSignature

VariableTypes = MutableMapping[str, TensorType]
# Widening only discards information. It needs more iterations only if a rank keeps growing, which never converges.
_MAX_WIDENING_ITERATIONS = 8


@dataclass(frozen=True)
class InferredOpInfo:
    """The definition and types of one op at its position in the program."""

    definition: OpDefinition | None  # None for control flow
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    signature: GraphSignature | None = None  # None unless the op is lowered
    uses_bfloat16: bool = False

    @property
    def is_compute_intensive(self) -> bool:
        return self.signature is not None and self.signature.is_compute_intensive

    @property
    def is_lowered(self) -> bool:
        return self.definition is not None and not self.definition.is_host


def infer_types(program: Program, entry_types: Mapping[str, TensorType]) -> dict[Op, InferredOpInfo]:
    """Type information for every op reachable from block 0. `entry_types` covers the feeds and the weights."""
    inference = _TypeInference(program)
    inference.infer_block(program.blocks[0], dict(entry_types))
    if inference.problems:
        raise UnsupportedOpsError(inference.problems.values())
    return inference.op_info


def infer_op(program: Program, block: Block, op: Op, types: Mapping[str, TensorType]) -> InferredOpInfo:
    """Type information for one op that is not control flow."""
    if missing_names := [name for name in op.input_names if name not in types]:
        raise Unsupported(f"input {missing_names[0]!r} is not a feed, a weight or the output of an earlier op")
    inputs = {name: types[name] for name in op.input_names}
    variants: list[DefinitionVariant] = [tensor.kind for tensor in inputs.values()]
    if any(
        tensor.dtype.kind == "c"
        for tensor in (*inputs.values(), *_get_declared_output_types(program, block, op).values())
    ):
        variants.append(COMPLEX)
    definition = find_definition(op.type, variants)
    if definition is None:
        raise Unsupported(f"op type {op.type!r} has no definition")
    if definition.is_host:
        return InferredOpInfo(definition, inputs, _infer_host_output_types(program, block, definition, op, inputs))
    if COMPLEX in variants:
        raise Unsupported(f"op type {op.type!r} has no definition for complex numbers")
    builder = Builder()
    builder.declared = functools.partial(program.find_var, block=block)
    try:
        results = lower_op(
            builder, definition, op, {name: builder.input(name, tensor) for name, tensor in inputs.items()}
        )
    except DynamicRankError:
        definition = get_definitions()[op.type][DYNAMIC_RANK]
        return InferredOpInfo(definition, inputs, _infer_host_output_types(program, block, definition, op, inputs))
    outputs = {name: value.type for name, value in results.items()}
    return InferredOpInfo(definition, inputs, outputs, make_signature(builder, results.values()))


def _infer_host_output_types(
    program: Program, block: Block, definition: OpDefinition, op: Op, inputs: Mapping[str, TensorType]
) -> dict[str, TensorType]:
    definition.bind(op)
    if definition.types is not None:
        try:
            rule_types = dict(definition.pair_outputs(op, definition.types(op, inputs)))
        except (LookupError, TypeError, ValueError) as error:
            raise Unsupported(
                f"attributes are incompatible with the inputs ({type(error).__name__}: {error})"
            ) from error
        # A type rule may return an input's type, whose constant data does not apply to the output.
        return {name: TensorType(tensor.dtype, tensor.shape, tensor.kind) for name, tensor in rule_types.items()}
    outputs = _get_declared_output_types(program, block, op)
    if missing_names := [name for name in op.output_names if name not in outputs]:
        raise Unsupported(f"the program declares no dtype and shape for output {missing_names[0]!r}")
    return outputs


def _get_declared_output_types(program: Program, block: Block, op: Op) -> dict[str, TensorType]:
    declared = {name: TensorType.from_declaration(program.find_var(name, block)) for name in op.output_names}
    return {name: tensor.dynamic() for name, tensor in declared.items() if tensor is not None}


class _TypeInference:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.op_info: dict[Op, InferredOpInfo] = {}
        self.problems: dict[Op, str] = {}
        self._unsupported_op_outputs: set[str] = set()  # errors in ops that read these are not reported

    def infer_block(self, block: Block, types: VariableTypes) -> None:
        for op in block.ops:
            if op.type in CONTROL_FLOW_OPS:
                self.infer_control_flow(op, types)
                continue
            self.problems.pop(op, None)
            try:
                self.op_info[op] = infer_op(self.program, block, op, types)
                types.update(self.op_info[op].outputs)
            except Unsupported as error:
                if self._unsupported_op_outputs.isdisjoint(op.input_names):
                    self.problems[op] = f"{op.label}: {error}"
                self._unsupported_op_outputs.update(op.output_names)
                types.update(_get_declared_output_types(self.program, block, op))

    def infer_control_flow(self, op: Op, types: VariableTypes) -> None:
        inputs = {name: types[name] for name in list_reads(self.program, op) if name in types}
        if op.type == "while":
            self._infer_loop(op, types)
        else:
            self._infer_branch(op, types)
        self.op_info[op] = InferredOpInfo(
            None, inputs, {name: types[name] for name in list_writes(self.program, op) if name in types}
        )

    def _infer_body(self, block_index: int, types: VariableTypes) -> dict[str, TensorType]:
        """The types of the variables that a body writes."""
        written_types: dict[str, TensorType] = {}
        self.infer_block(self.program.blocks[block_index], ChainMap(written_types, types))
        return written_types

    def _infer_branch(self, op: Op, types: VariableTypes) -> None:
        types_by_body = [self._infer_body(index, types) for index in op.bodies]
        types_by_body += [{}] * (2 - len(types_by_body))
        for name in {name for body_types in types_by_body for name in body_types}:
            candidates = [
                tensor for body_types in reversed(types_by_body) if (tensor := body_types.get(name) or types.get(name))
            ]
            types[name] = candidates[0].join(candidates[-1])

    def _infer_loop(self, op: Op, types: VariableTypes) -> None:
        """Widen the types of the loop-carried variables until they reach a fixed point."""
        loop_carried = set(list_reads(self.program, op)).intersection(list_writes(self.program, op))
        types.update({name: types[name].join(types[name]) for name in loop_carried if name in types})
        for _ in range(_MAX_WIDENING_ITERATIONS):
            body_types = self._infer_body(op.attrs["sub_block"].index, types)
            joined = {name: types.get(name, tensor).join(tensor) for name, tensor in body_types.items()}
            has_converged = all(
                _is_same_type(types[name], joined[name]) for name in loop_carried & joined.keys() if name in types
            )
            types.update(joined)
            if has_converged:
                return


def _is_same_type(first: TensorType, second: TensorType) -> bool:
    return (first.dtype, first.shape, first.bound) == (second.dtype, second.shape, second.bound)
