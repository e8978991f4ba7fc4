"""Assigns each op to an engine, and groups a block's ops into as few engine calls as their dependencies allow."""

import enum
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from oarlock.compiler.lowering import get_input_types
from oarlock.compiler.plan import Location, Plan, PlannedStep, StepKind
from oarlock.engines import Engine, EngineSelection
from oarlock.ops.inference import InferredOpInfo
from oarlock.program import HOST, Block, Op, Program
from oarlock.program.dataflow import list_reads, list_writes

_MAX_SMALL_MATRIX_SIZE = 1 << 14  # elements


class _Assignment(enum.Enum):
    STANDALONE = enum.auto()  # a host kernel or control flow
    PREFERRED = enum.auto()
    REFERENCE = enum.auto()
    EITHER = enum.auto()  # joins a neighbouring region on either engine


class _Group(NamedTuple):
    engine: Engine | None  # None for a standalone op
    ops: list[Op]


def partition_program(
    program: Program,
    op_info: Mapping[Op, InferredOpInfo],
    engines: EngineSelection,
    shape_variables: Collection[str],
    *,
    op_by_op: bool,
) -> Plan:
    """Every value in the result is on the host, and every variable that a step writes is among its outputs."""
    partitioner = _Partitioner(program, op_info, engines.preferred, engines.reference, shape_variables, op_by_op)
    return partitioner.partition_block(program.blocks[0])


@dataclass(frozen=True)
class _Partitioner:
    program: Program
    op_info: Mapping[Op, InferredOpInfo]
    preferred: Engine
    reference: Engine
    shape_variables: Collection[str]
    op_by_op: bool

    def partition_block(self, block: Block) -> Plan:
        ops = block.ops
        assignments = [self._assign_op(op) for op in ops]
        if self.op_by_op:
            schedule = [[index] for index in range(len(ops))]
        else:
            schedule = _schedule_ops(assignments, _find_successors(self.program, ops))
        groups = [
            _Group(self._get_engine({assignments[i] for i in indexes}), [ops[i] for i in sorted(indexes)])
            for indexes in schedule
        ]
        return tuple(map(self._make_step, groups if self.op_by_op else self._merge_groups(groups)))

    def _assign_op(self, op: Op) -> _Assignment:
        info, engine = self.op_info[op], self.preferred
        if info.signature is None:
            return _Assignment.STANDALONE
        if engine is self.reference or not engine.supports_graph(info.signature):
            return _Assignment.REFERENCE
        if engine.placement_attribute is not None:
            return _Assignment.PREFERRED if op.attrs.get(engine.placement_attribute) else _Assignment.EITHER
        variables = [name for name, tensor in (info.inputs | info.outputs).items() if tensor.const is None]
        return _Assignment.EITHER if all(name in self.shape_variables for name in variables) else _Assignment.PREFERRED

    def _get_engine(self, assignments: set[_Assignment]) -> Engine | None:
        if _Assignment.STANDALONE in assignments:
            return None
        return self.preferred if _Assignment.PREFERRED in assignments else self.reference

    def _merge_groups(self, groups: list[_Group]) -> list[_Group]:
        """On the CPU, a group without a convolution or a large product does not repay a call to another engine."""
        merged: list[_Group] = []
        for engine, ops in groups:
            is_optional = engine is self.preferred and engine.device == HOST and len(groups) > 1
            if is_optional and all(_is_cheap(op, self.op_info[op]) for op in ops):
                engine = self.reference
            if engine is not None and merged and merged[-1].engine is engine:
                merged[-1].ops.extend(ops)
            else:
                merged.append(_Group(engine, ops))
        return merged

    def _make_step(self, group: _Group) -> PlannedStep:
        ops = tuple(group.ops)
        outputs = _locate_on_host(name for op in ops for name in list_writes(self.program, op))
        if ops[0].bodies:
            kind = StepKind.WHILE if ops[0].type == "while" else StepKind.BRANCH
            return PlannedStep(
                kind, ops, _locate_on_host(ops[0].input_names), outputs, None, self._partition_bodies(ops[0])
            )
        input_types = get_input_types(ops, self.op_info)
        inputs = _locate_on_host(name for name, tensor in input_types.items() if tensor.const is None)
        kind = StepKind.HOST_KERNEL if group.engine is None else StepKind.REGION
        return PlannedStep(kind, ops, inputs, outputs, group.engine)

    def _partition_bodies(self, op: Op) -> tuple[Plan, ...]:
        partitioner = self
        # A loop counter is int64, so an iteration takes a call to each CPU engine. Only convolutions repay that.
        is_cpu_loop = op.type == "while" and self.preferred.device == HOST
        if is_cpu_loop and not any("conv" in inner.type for inner in self.program.walk([op])):
            partitioner = replace(self, preferred=self.reference)
        indexes = [op.attrs[name].index for name in ("sub_block", "else_block") if name in op.attrs]
        return tuple(partitioner.partition_block(self.program.blocks[index]) for index in indexes)


def _locate_on_host(names: Iterable[str]) -> tuple[Location, ...]:
    return tuple(map(Location, dict.fromkeys(names)))


def _find_successors(program: Program, ops: Sequence[Op]) -> list[set[int]]:
    """For each op, those that read its results and those that overwrite what it reads or writes."""
    successors: list[set[int]] = [set() for _ in ops]
    last_writer: dict[str, int] = {}
    readers: defaultdict[str, list[int]] = defaultdict(list)
    for index, op in enumerate(ops):
        read, written = list_reads(program, op), list_writes(program, op)
        predecessors = {last_writer[name] for name in (*read, *written) if name in last_writer}
        for name in read:
            readers[name].append(index)
        for name in written:
            predecessors.update(readers.pop(name, ()))
            last_writer[name] = index
        for predecessor in predecessors - {index}:
            successors[predecessor].add(index)
    return successors


def _schedule_ops(assignments: Sequence[_Assignment], successors: Sequence[set[int]]) -> list[list[int]]:
    """A topological order in groups. A standalone op goes as soon as it is ready; an engine takes all that it can."""
    in_degrees = [0] * len(assignments)
    for indexes in successors:
        for index in indexes:
            in_degrees[index] += 1
    ready: dict[_Assignment, list[int]] = {assignment: [] for assignment in _Assignment}
    for index, assignment in enumerate(assignments):
        if not in_degrees[index]:
            ready[assignment].append(index)

    def pop_op(assignment: _Assignment) -> int:
        index = heapq.heappop(ready[assignment])
        for successor in successors[index]:
            in_degrees[successor] -= 1
            if not in_degrees[successor]:
                heapq.heappush(ready[assignments[successor]], successor)
        return index

    def drain_ops(*allowed: _Assignment) -> list[int]:
        indexes = []
        while assignment := next((candidate for candidate in allowed if ready[candidate]), None):
            indexes.append(pop_op(assignment))
        return indexes

    groups = []
    while any(ready.values()):
        if ready[_Assignment.STANDALONE]:
            groups.append([pop_op(_Assignment.STANDALONE)])
            continue
        unassigned = drain_ops(_Assignment.EITHER)
        # The reference engine's ops go first: they are the cheap ones that unblock the rest, such as embeddings.
        assignment = _Assignment.REFERENCE if ready[_Assignment.REFERENCE] else _Assignment.PREFERRED
        groups.append(unassigned + drain_ops(assignment, _Assignment.EITHER))
    return groups


def _is_cheap(op: Op, info: InferredOpInfo) -> bool:
    weight = info.inputs[op.input("W") or op.inputs["Y"][0]].const if op.type in ("fc", "mul") else None
    return not info.is_compute_intensive or (weight is not None and weight.size <= _MAX_SMALL_MATRIX_SIZE)
