"""Fuses the input projection before a Paddle 1.x GRU or LSTM into it. The engine's RNN op always computes one."""

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined, RuleResult
from oarlock.passes.registry import rewrite
from oarlock.program import Op

_PROJECTIONS = {"fc": ("Input", "W"), "mul": ("X", "Y")}


@rewrite("fc_gru_fuse_pass", Chain(_PROJECTIONS, "gru"))
@rewrite("fc_lstm_fuse_pass", Chain(_PROJECTIONS, "lstm"))
def fuse_projection(graph: Graph, projection: Op, layer: Op) -> RuleResult:
    """layer(x @ w + b, bias) = fusion_layer(x, w, bias + b)"""
    source, weight = (projection.inputs[slot] for slot in _PROJECTIONS[projection.type])
    if layer.inputs["Input"] != projection.output_names:
        return None
    extras = graph.extras(projection, (*_PROJECTIONS[projection.type], "Bias"))
    if extras or graph.type(source[0]).rank != 2 or graph.type(weight[0]).rank != 2:
        return Declined("the projection must be a product of two matrices with an optional bias")
    inputs = {slot: names for slot, names in layer.inputs.items() if slot not in ("Input", "Weight")}
    inputs |= {"X": source, "WeightX": weight, "WeightH": layer.inputs["Weight"]}
    if projection_bias := projection.input("Bias"):
        biases = graph.constants(projection_bias, *layer.inputs.get("Bias", ()))
        if biases is None:
            return Declined("a bias is not constant")
        fused_bias = biases[-1].reshape(1, -1).copy()
        if len(biases) > 1:
            fused_bias[0, : biases[0].size] += biases[0].ravel()  # an LSTM's peepholes follow its bias
        inputs["Bias"] = [graph.add_constant(projection_bias, fused_bias)]
    return Op(f"fusion_{layer.type}", inputs, layer.outputs, layer.attrs)
