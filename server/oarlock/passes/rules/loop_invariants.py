"""Loop-invariant code motion: moves ops whose results are the same in every iteration out of a `while`."""

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, RuleResult
from oarlock.passes.registry import rewrite, whole_graph
from oarlock.program import BlockRef, Op
from oarlock.program.dataflow import list_writes

PASS_NAME = "loop_invariant_pass"


@rewrite(PASS_NAME, Chain("assign"))
def remove_self_assignment(graph: Graph, op: Op) -> RuleResult:
    """Paddle's exporter writes `x = x` for a variable that a loop only reads, which would hide that it is invariant."""
    return [] if op.input_names == op.output_names else None


@whole_graph(PASS_NAME)
def hoist_loop_invariants(graph: Graph, declined: dict[str, str]) -> int:
    """while c: {a; b} = if c: {a; while c: b}, so that `a` does not run when the loop has zero iterations."""
    program, moved_count = graph.program, 0
    for loop in [op for op in graph.ops if op.type == "while"]:
        outer_block, body = graph.block_by_op[loop], program.blocks[loop.bodies[0]]
        invariant_ops = _find_invariant_ops(graph, loop)
        if not any(graph.op_info[op].is_compute_intensive for op in invariant_ops):
            continue  # cheap ops would not repay the overhead of a separate engine call
        guarded_block = program.add_block(outer_block.index)
        guarded_block.ops, body.parent = [*invariant_ops, loop], guarded_block.index
        body.ops = [op for op in body.ops if op not in invariant_ops]
        names = [name for op in invariant_ops for name in op.output_names]
        guarded_block.vars = {name: body.vars.pop(name) for name in names if name in body.vars}
        attrs = {"sub_block": BlockRef(guarded_block.index), "is_scalar_condition": True}
        outer_block.ops[outer_block.ops.index(loop)] = Op("conditional_block", {"Cond": loop.input_names}, {}, attrs)
        moved_count += len(invariant_ops)
    if moved_count:
        graph.rebuild_index()
    return moved_count


def _find_invariant_ops(graph: Graph, loop: Op) -> list[Op]:
    variant_names, invariant_ops = set(list_writes(graph.program, loop)), []
    for op in graph.program.blocks[loop.bodies[0]].ops:
        definition = graph.op_info[op].definition
        is_movable = (
            definition and not definition.random and op.output_names and all(map(graph.is_stable, op.output_names))
        )
        if is_movable and variant_names.isdisjoint(op.input_names):
            invariant_ops.append(op)
            variant_names.difference_update(op.output_names)
    return invariant_ops
