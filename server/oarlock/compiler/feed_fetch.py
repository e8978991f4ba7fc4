"""A program's feed and fetch ops: checked against the caller's names where it has them, and added where it has none."""

from collections.abc import Collection, Sequence

from oarlock.program import Op, Program, Var, VarKind
from oarlock.program.messages import format_list
from oarlock_client.errors import InvalidArgumentError

_HOLDER_KINDS = {"feed": VarKind.FEED_LIST, "fetch": VarKind.FETCH_LIST}


def with_feed_fetch(
    program: Program,
    feeds: Sequence[str],
    fetches: Sequence[str],
    *,
    feed_holder: str = "feed",
    fetch_holder: str = "fetch",
) -> Program:
    """A copy of the program with these inputs and outputs. Any feed or fetch ops it had must agree with them."""
    copy = program.copy()
    block = copy.blocks[0]
    if not has_matching_ops(program, "feed", feeds, feed_holder):
        _add_holder(copy, "feed", feed_holder)
        block.ops[:0] = [Op("feed", {"X": [feed_holder]}, {"Out": [n]}, {"col": col}) for col, n in enumerate(feeds)]
    if not has_matching_ops(program, "fetch", fetches, fetch_holder):
        _add_holder(copy, "fetch", fetch_holder)
        for column, name in enumerate(fetches):
            block.vars.setdefault(name, Var(name))
            block.add_op("fetch", {"X": name}, {"Out": fetch_holder}, col=column)
    return copy


def has_matching_ops(program: Program, op_type: str, names: Collection[str], holder: str) -> bool:
    """Whether the program has ops of this type, "feed" or "fetch". It is an error if they disagree with the caller."""
    ops = [op for op in program.blocks[0].ops if op.type == op_type]
    if not ops:
        return False
    program_names = program.feed_names if op_type == "feed" else program.fetch_names
    if set(program_names) != set(names):
        raise InvalidArgumentError(
            f"the program's {op_type} ops are for {_format_names(program_names)}, "
            f"but the caller passed {_format_names(names)}"
        )
    for op in ops:
        if (used := op.input_names if op_type == "feed" else op.output_names) != [holder]:
            raise InvalidArgumentError(
                f"the program's {op_type} ops use the holder {_format_names(used)}, not {holder!r}"
            )
    _check_holder(program, op_type, holder)
    return True


def _add_holder(program: Program, op_type: str, holder: str) -> None:
    if program.find_var(holder) is None:
        program.blocks[0].add_var(holder, persistable=True, kind=_HOLDER_KINDS[op_type])
    _check_holder(program, op_type, holder)


def _check_holder(program: Program, op_type: str, holder: str) -> None:
    var, kind = program.find_var(holder), _HOLDER_KINDS[op_type]
    if var is None or var.kind is not kind:
        problem = f"is a {var.kind.value}" if var else "is not declared"
        raise InvalidArgumentError(f"the {op_type} holder {holder!r} must be a {kind.value}, but {problem}")


def _format_names(names: Collection[str]) -> str:
    return format_list([repr(name)[:80] for name in names]) or "none"
