"""Graph neural network ops: compute a message for each edge, and aggregate the messages at the destination nodes."""

from oarlock.ops import Builder, Ints, Unsupported, Value, lowers
from oarlock.ops.families.tensor.common import normalise_indexes
from oarlock.ops.families.tensor.scattering import write_blocks

_REDUCTIONS = {"SUM": "add", "MEAN": "add", "MAX": "max", "MIN": "min"}


def _gather_node_rows(g: Builder, x: Value, nodes: Value) -> Value:
    return g.Gather(x, normalise_indexes(g, g.flatten(nodes), g.dim(x, 0), allow_negative=False))


def _compute_messages(g: Builder, first: Value, second: Value, message_op: str) -> Value:
    """Both operands have one row per edge, and the rows are broadcast."""
    if message_op not in ("ADD", "MUL"):
        raise Unsupported(f"message_op must be 'ADD' or 'MUL', got {message_op!r}")
    rank = max(first.rank, second.rank)
    first, second = (g.unsqueeze(operand, *range(1, 1 + rank - operand.rank)) for operand in (first, second))
    return first + second if message_op == "ADD" else first * second


@lowers("graph_send_uv", outputs=["out"], lod=None)
def graph_send_uv(
    g: Builder, x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: str = "ADD"
) -> Value:
    return _compute_messages(g, _gather_node_rows(g, x, src_index), _gather_node_rows(g, y, dst_index), message_op)


@lowers("graph_send_recv", "graph_send_ue_recv", lod=None)
def graph_send_recv(
    g: Builder,
    x: Value,
    src_index: Value,
    dst_index: Value,
    y: Value | None = None,
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
    pool_type: str = "",
    out_size: Ints = (),
) -> Value:
    """A node without incoming edges gets zeros. Without a positive `out_size`, the node count is that of `x`."""
    reduce_op = pool_type or reduce_op
    if reduce_op not in _REDUCTIONS:
        raise Unsupported(f"reduce_op must be one of {list(_REDUCTIONS)}, got {reduce_op!r}")
    messages = _gather_node_rows(g, x, src_index)
    if y is not None:
        messages = _compute_messages(g, messages, y, message_op)
    requested_count = g.ints(out_size if isinstance(out_size, Value) or out_size else [0])
    node_count = g.reshape(g.Where(requested_count > 0, requested_count, g.dim(x, 0)), [1])
    targets = normalise_indexes(g, g.flatten(dst_index), node_count, allow_negative=False)
    initial = g.full([node_count, g.dims(messages, 1)], 0, x.dtype)
    if reduce_op in ("MAX", "MIN"):
        initial = write_blocks(g, initial, 1, targets, messages)
    aggregated = write_blocks(g, initial, 1, targets, messages, _REDUCTIONS[reduce_op])
    if reduce_op != "MEAN":
        return aggregated
    in_degrees = write_blocks(g, g.full(node_count, 0, x.dtype), 1, targets, g.full(g.dims(targets), 1, x.dtype), "add")
    return aggregated / g.unsqueeze(g.Max(in_degrees, 1), *range(1, aggregated.rank))
