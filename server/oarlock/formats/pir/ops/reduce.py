"""Reductions, norms and cumulative ops."""

from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of


def _set_reduce_all(op: Op, variables: VariableTable) -> None:
    op.attrs["reduce_all"] = op.attrs.get("reduce_all", False) or op.attrs.get("dim") == []


def _set_sum_attrs(op: Op, variables: VariableTable) -> None:
    """PIR implicitly widens a sum of bool or int32 to int64, so state the dtypes as attributes."""
    _set_reduce_all(op, variables)
    in_dtype = variables.get_declaration(op.inputs["X"][0]).dtype
    out_dtype = variables.get_declaration(op.outputs["Out"][0]).dtype
    if in_dtype is not None and out_dtype is not None and in_dtype != out_dtype:
        op.attrs.update(in_dtype=code_of(in_dtype), out_dtype=code_of(out_dtype))


def _make_reduction_row(op_type: str, inputs: str = "X @dim[]") -> Row:
    return Row(op_type, inputs, attrs="axis>dim keepdim>keep_dim", then=_set_reduce_all)


ROWS = {
    **make_same_name_rows("clip_by_norm cumprod l1_norm logcumsumexp logsumexp nansum p_norm renorm squared_l2_norm"),
    **make_same_name_rows("std var variance"),
    **make_same_name_rows("cummax cummin", "x", "out indices"),
    **make_same_name_rows("max_with_index min_with_index", "X", "Values Indices"),
    "all": _make_reduction_row("reduce_all", "X"),
    "amax": _make_reduction_row("reduce_amax", "X"),
    "amin": _make_reduction_row("reduce_amin", "X"),
    "any": _make_reduction_row("reduce_any", "X"),
    "argmax": Row("arg_max", "X @axis"),
    "argmin": Row("arg_min", "X @axis"),
    "cumsum": Row("cumsum", "X @axis"),
    "frobenius_norm": _make_reduction_row("frobenius_norm"),
    "max": _make_reduction_row("reduce_max"),
    "mean": _make_reduction_row("reduce_mean"),
    "mean_all": Row("mean"),
    "median": Row("median", "X", "Out Medians"),
    "min": _make_reduction_row("reduce_min"),
    "nanmedian": Row("nanmedian", "X", "Out MedianIndex"),
    "norm": Row("norm", "X", "Out Norm"),
    "prod": _make_reduction_row("reduce_prod"),
    "reduce_as": Row("reduce_as", "X Target"),
    "segment_pool": Row("segment_pool", "X SegmentIds", "Out SummedIds"),
    "sum": Row("reduce_sum", "X @dim[]", attrs="keepdim>keep_dim -dtype", then=_set_sum_attrs),
}
