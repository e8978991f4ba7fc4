"""Fuses a matrix multiplication by constant weights and the following bias into one `fc`."""

from oarlock.passes.graph import Graph
from oarlock.passes.matcher import Chain, Declined, RuleResult
from oarlock.passes.registry import rewrite
from oarlock.program import Op

_MATMULS = {"mul": 0, "matmul": 1, "matmul_v2": 0}


@rewrite("fc_fuse_pass", Chain(_MATMULS, "elementwise_add"), _MATMULS | {"elementwise_add": 1})
def fuse_fc(graph: Graph, matmul: Op, add: Op) -> RuleResult:
    """x @ w + b = fc(x, w, b)"""
    source, product = matmul.inputs["X"][0], matmul.output_names[0]
    bias_name = next(name for name in add.input_names if name != product)
    parameters, attrs = graph.constants(matmul.input("Y"), bias_name), graph.attrs(matmul)
    if parameters is None or attrs is None:
        return None
    weight, bias = parameters
    rank = graph.type(product).rank
    if weight.ndim != 2 or graph.type(source).rank < 2 or attrs.get("y_num_col_dims", 1) != 1:
        return Declined("the weight is not a matrix, or the input is a vector")
    if extras := graph.extras(matmul, ("X", "Y", "trans_y", "transpose_y", "x_num_col_dims")):
        return Declined(f"the {matmul.type} has {extras[0]}")
    is_transposed = attrs.get("trans_y") or attrs.get("transpose_y")
    column_count = len(weight) if is_transposed else weight.shape[1]
    is_on_last_axis = add.attrs.get("axis", -1) in (-1, rank - bias.ndim)
    if not is_on_last_axis or bias.ndim > rank or bias.shape[-1:] != (column_count,) or bias.size != column_count:
        return Declined(f"{bias_name} is not a per-column bias of {column_count} elements")
    inputs = {
        "Input": [source],
        "W": [graph.add_constant(matmul.inputs["Y"][0], weight.T)] if is_transposed else matmul.inputs["Y"],
        "Bias": [bias_name if bias.ndim == 1 else graph.add_constant(bias_name, bias.ravel())],
    }
    return Op("fc", inputs, {"Out": add.output_names}, {"in_num_col_dims": rank - 1})
