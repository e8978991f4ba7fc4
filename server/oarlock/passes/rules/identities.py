"""Removes identity ops, which would otherwise prevent the fusion passes from matching a chain."""

from oarlock.passes.graph import Graph, replace_slot_variable
from oarlock.passes.matcher import Chain, Declined, RuleResult
from oarlock.passes.registry import rewrite
from oarlock.program import Op

PASS_NAME = "identity_removal_pass"


@rewrite(PASS_NAME, Chain({"assign", "share_data"}))
def remove_copy(graph: Graph, op: Op) -> RuleResult:
    source, result = op.input("X") or op.input_names[0], op.output_names[0]
    if not graph.is_stable(source) or not graph.is_stable(result):
        return Declined(f"{source} or {result} is written more than once")
    if result not in graph.kept:
        graph.redirect_readers(result, source)
        return []
    producer = graph.producer(source)
    if producer is None or not graph.has_single_use(source):
        return Declined(f"{result} is fetched, and {source} has another use or no producer")
    renamed = producer.copy()
    renamed.outputs = replace_slot_variable(producer.outputs, source, result)
    graph.replace([producer], [renamed])
    return []


@rewrite(PASS_NAME, Chain("scale"))
def remove_unit_scale(graph: Graph, op: Op) -> RuleResult:
    """x * 1 + 0 = x"""
    attrs = graph.attrs(op)
    return remove_copy(graph, op) if attrs and attrs["scale"] == 1 and attrs["bias"] == 0 else None


@rewrite(PASS_NAME, Chain("cast"))
def remove_redundant_cast(graph: Graph, op: Op) -> RuleResult:
    op_info = graph.op_info[op]
    is_redundant = op_info.inputs[op.inputs["X"][0]].dtype == op_info.outputs[op.output_names[0]].dtype
    if is_redundant and len(graph.program.blocks) > 1:
        return Declined("the program has control flow, so the input may have another dtype at run time")
    return remove_copy(graph, op) if is_redundant else None


@rewrite(PASS_NAME, Chain("dropout"))
def replace_dropout_with_scale(graph: Graph, op: Op) -> RuleResult:
    """At inference, dropout(x) is x with `upscale_in_train`, and otherwise x * (1 - dropout_prob)."""
    attrs = graph.attrs(op)
    if attrs is None or len(op.output_names) != 1:
        return Declined("dropout_prob is computed at run time, or Mask is an output")
    scale = 1.0 if attrs["dropout_implementation"] == "upscale_in_train" else 1.0 - attrs["dropout_prob"]
    return Op("scale", {"X": op.inputs["X"]}, {"Out": op.output_names}, {"scale": scale})
