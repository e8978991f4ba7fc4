"""If-conversion: computes both sides of a small branch and selects the result, so surrounding ops share a region."""

from collections.abc import Iterator

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, RuleResult
from oarlock.passes.registry import rewrite, whole_graph
from oarlock.program import Block, Op
from oarlock.program.dataflow import list_free_reads

PASS_NAME = "branch_select_pass"

# On tensors of known shapes these ops cannot fail, so they are safe to execute speculatively.
_SPECULATABLE_OPS = {
    *("assign", "assign_value", "cast", "fill_constant", "increment", "scale"),
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *(f"logical_{name}" for name in ("and", "or", "xor", "not")),
    *(f"elementwise_{name}" for name in ("add", "sub", "mul", "max", "min")),
}
_MAX_OP_COUNT = 32
_MAX_ELEMENT_COUNT = 1024


@whole_graph(PASS_NAME)
def flatten_branches(graph: Graph, declined: dict[str, str]) -> int:
    graph.commit_replacements()
    flattened_count = 0
    for block, op, defined in list(_find_branches(graph, graph.program.blocks[0], set(graph.entry))):
        bodies = [
            graph.program.blocks[op.attrs[name].index] for name in ("sub_block", "else_block") if name in op.attrs
        ]
        result = _get_rejection_reason(graph, op, bodies, defined) or _flatten_branch(graph, op, bodies)
        if isinstance(result, str):
            declined[f"{op.type}({op.input_names[0]})"] = result
            continue
        index = block.ops.index(op)
        block.ops[index : index + 1] = result
        for body in bodies:
            block.vars |= body.vars
            body.ops, body.vars = [], {}
        flattened_count += 1
    if flattened_count:
        graph.rebuild_index()
    return flattened_count


def _find_branches(graph: Graph, block: Block, defined_outside: set[str]) -> Iterator[tuple[Block, Op, set[str]]]:
    """Yield each branch on a scalar condition, outer ones first, with those of its inputs that are always defined."""
    defined = set(defined_outside)
    for op in block.ops:
        if op.bodies and op.attrs.get("is_scalar_condition"):
            yield block, op, defined.intersection(graph.op_info[op].inputs)
        for index in op.bodies:
            yield from _find_branches(graph, graph.program.blocks[index], defined)
        defined.update(op.output_names)


def _is_small(graph: Graph, op: Op) -> bool:
    op_info = graph.op_info[op]
    tensors = [*op_info.inputs.items(), *op_info.outputs.items()]
    declarations = [graph.program.find_var(name, graph.block_by_op[op]) for name, _ in tensors]
    is_within_limit = all(tensor.size is not None and tensor.size <= _MAX_ELEMENT_COUNT for _, tensor in tensors)
    return is_within_limit and not any(var and var.lod_level for var in declarations)


def _get_rejection_reason(graph: Graph, op: Op, bodies: list[Block], defined: set[str]) -> str | None:
    ops, condition = [body_op for body in bodies for body_op in body.ops], op.input_names[0]
    is_speculatable = all(
        body_op.type in _SPECULATABLE_OPS and graph.op_info[body_op].is_lowered and _is_small(graph, body_op)
        for body_op in ops
    )
    if not is_speculatable or len(ops) > _MAX_OP_COUNT:
        return f"the branch can fail, or exceeds {_MAX_OP_COUNT} ops or {_MAX_ELEMENT_COUNT} elements per tensor"
    free_reads = [name for body in bodies for name in list_free_reads(graph.program, body.ops)]
    if not defined.issuperset([condition, *free_reads]):
        return "the branch reads a variable that may be undefined"
    if graph.op_info[op].inputs[condition].size != 1 or any(condition in body_op.output_names for body_op in ops):
        return f"the condition {condition} may not have exactly one element, or the branch writes it"
    return None


def _list_escaping_variables(graph: Graph, body: Block) -> list[str]:
    """The variables that the body writes and that are read outside it, or by its own next execution."""
    body_ops, carried = set(body.ops), list_free_reads(graph.program, body.ops)
    written = dict.fromkeys(name for op in body.ops for name in op.output_names)
    return [
        name
        for name in written
        if name in graph.kept or name in carried or not body_ops.issuperset(graph.readers(name))
    ]


def _flatten_branch(graph: Graph, op: Op, bodies: list[Block]) -> list[Op] | str:
    condition, escaping = op.input_names[0], [_list_escaping_variables(graph, body) for body in bodies]
    if len(bodies) == 1:
        written_outside = {name for inner in graph.ops if inner not in bodies[0].ops for name in inner.output_names}
        written = {name for inner in bodies[0].ops for name in inner.output_names}
        if written_outside.isdisjoint(written) and all(
            _is_only_selected(graph, name, condition) for name in escaping[0]
        ):
            return bodies[0].ops
        return "the branch's outputs are read even when it does not run"
    final_types = [
        {name: tensor for op in body.ops for name, tensor in graph.op_info[op].outputs.items()} for body in bodies
    ]
    if set(escaping[0]) != set(escaping[1]) or any(
        str(final_types[0][name]) != str(final_types[1][name]) for name in escaping[0]
    ):
        return "the two sides of the branch produce different variables, dtypes or shapes"
    (then_ops, then_names), (else_ops, else_names) = (_copy_with_new_names(graph, body) for body in bodies)
    flag, flag_ops = _reshape_to_scalar(graph, condition)
    select_ops = [_make_where_op(flag, then_names[name], else_names[name], name) for name in escaping[0]]
    return [*then_ops, *else_ops, *flag_ops, *select_ops]


def _is_only_selected(graph: Graph, name: str, condition: str) -> bool:
    """Whether every reader of `name` is a `select_input` that selects it only when `condition` is true."""
    negation = graph.producer(condition)
    negated = negation.input("X") if negation and negation.type == "logical_not" else None

    def is_guarded_select(op: Op) -> bool:
        flag = _get_select_flag(graph, op) if op.type == "select_input" else None
        return flag is not None and all(
            option != name or flag == selecting_flag
            for option, selecting_flag in zip(op.inputs["X"], (negated, condition), strict=True)
        )

    return name not in graph.kept and all(map(is_guarded_select, graph.readers(name)))


def _get_select_flag(graph: Graph, select: Op) -> str | None:
    """The boolean variable that the mask of a two-way `select_input` was cast from."""
    cast = graph.producer(select.inputs["Mask"][0])
    if cast is None or cast.type != "cast" or len(select.inputs["X"]) != 2:
        return None
    flag = cast.inputs["X"][0]
    return flag if graph.is_stable(flag) and graph.type(flag).dtype == bool and graph.type(flag).size == 1 else None


def _copy_with_new_names(graph: Graph, body: Block) -> tuple[list[Op], dict[str, str]]:
    new_names: dict[str, str] = {}
    ops = [op.copy() for op in body.ops]
    for op in ops:
        op.inputs = {slot: [new_names.get(name, name) for name in names] for slot, names in op.inputs.items()}
        new_names |= {name: graph.make_unique_name(name) for name in op.output_names}
        op.outputs = {slot: [new_names[name] for name in names] for slot, names in op.outputs.items()}
    return ops, new_names


def _reshape_to_scalar(graph: Graph, flag: str) -> tuple[str, list[Op]]:
    """`flag` with rank 0, so that it cannot raise the rank of the selected values, and the ops that reshape it."""
    if not graph.type(flag).rank:
        return flag, []
    scalar = graph.make_unique_name(flag)
    return scalar, [Op("reshape2", {"X": [flag]}, {"Out": [scalar]}, {"shape": []})]


def _make_where_op(flag: str, then_name: str, else_name: str, output_name: str) -> Op:
    return Op("where", {"Condition": [flag], "X": [then_name], "Y": [else_name]}, {"Out": [output_name]})


@rewrite(PASS_NAME, Chain("select_input"))
def replace_select_input_with_where(graph: Graph, op: Op) -> RuleResult:
    """select_input([a, b], cast(flag)) = where(flag, b, a), if both a and b are always defined."""
    flag, options = _get_select_flag(graph, op), op.inputs["X"]
    producers = [graph.producer(name) for name in options]
    if flag is None or not all(map(graph.is_stable, options)) or not _is_small(graph, op):
        return None
    if any(producer and not graph.op_info[producer].is_lowered for producer in producers):
        return None
    if len({str(graph.type(name)) for name in options}) > 1:
        return None
    flag, ops = _reshape_to_scalar(graph, flag)
    return [*ops, _make_where_op(flag, options[1], options[0], op.output_names[0])]
