"""Slicing, gathering, scattering, sorting and searching."""

from oarlock.formats.pir.constants import cast_element
from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of


def _set_dtype(op: Op, variables: VariableTable) -> None:
    if (dtype := variables.get_declaration(op.inputs["Input"][0]).dtype) is not None:
        op.attrs["dtype"] = dtype_code = code_of(dtype)
        if "values" in op.attrs:
            op.attrs["values"] = [cast_element(value, dtype_code) for value in op.attrs["values"]]


_BOUNDS = "@starts[] @ends[] @steps[]"
# Since Paddle 3 these ops treat a negative index, and an end of -1 with a negative step, as Python does.
_PYTHON_INDEXING = {"python_indexing": True}

ROWS = {
    **make_same_name_rows("argsort kthvalue mode", "X", "Out Indices"),
    **make_same_name_rows("fill_diagonal shard_index"),
    **make_same_name_rows("index_elementwise_get index_elementwise_put index_sample", "X Index"),
    "bincount": Row("bincount", "X Weights @minlength"),
    "embedding": Row("lookup_table_v2", "Ids W", attrs="-sparse"),
    "embedding_with_scaled_gradient": Row("lookup_table_v2", "Ids W"),
    "fill_diagonal_tensor": Row("fill_diagonal_tensor", "X Y"),
    "gather": Row("gather", "X Index @axis", add=_PYTHON_INDEXING),
    "gather_nd": Row("gather_nd", "X Index", add=_PYTHON_INDEXING),
    "histogram": Row("histogram", "X Weight"),
    "index_add": Row("index_add", "X Index AddValue", add=_PYTHON_INDEXING),
    "index_elementwise_put_with_tensor": Row("index_elementwise_put_with_tensor", "X Index Value"),
    "index_put": Row("index_put", "x indices value", "out"),
    "index_select": Row("index_select", "X Index", attrs="axis>dim", add=_PYTHON_INDEXING),
    "index_select_strided": Row("index_select_strided", "x", "out"),
    "lookup_table": Row("lookup_table", "W Ids"),
    "lookup_table_dequant": Row("lookup_table_dequant", "W Ids"),
    "masked_fill": Row("masked_fill", "X Mask Value"),
    "masked_select": Row("masked_select", "X Mask", "Y"),
    "multiplex": Row("multiplex", "X Ids"),
    "nonzero": Row("where_index", "Condition"),
    "put_along_axis": Row(
        "put_along_axis",
        "Input Index Value",
        "Result",
        "axis>Axis reduce>Reduce include_self>Include_self",
        add=_PYTHON_INDEXING,
    ),
    "repeat_interleave": Row("repeat_interleave", attrs="repeats>Repeats axis>dim -output_size"),
    "repeat_interleave_with_tensor_index": Row("repeat_interleave", "X RepeatsTensor", attrs="axis>dim -output_size"),
    "restrict_nonzero": Row("where_index", "Condition", attrs="-total_true_num"),
    "scatter": Row("scatter", "X Ids Updates", add=_PYTHON_INDEXING),
    "scatter_nd_add": Row("scatter_nd_add", "X Index Updates", add=_PYTHON_INDEXING),
    "searchsorted": Row("searchsorted", "SortedSequence Values"),
    "send_u_recv": Row("graph_send_recv", "X Src_index Dst_index @out_size[]", "Out Dst_count"),
    "send_ue_recv": Row("graph_send_ue_recv", "X Y Src_index Dst_index @out_size[]", "Out Dst_count"),
    "send_uv": Row("graph_send_uv", "x y src_index dst_index", "out"),
    "set_value": Row("set_value", f"Input {_BOUNDS}", then=_set_dtype, add=_PYTHON_INDEXING),
    "set_value_with_tensor": Row("set_value", f"Input ValueTensor {_BOUNDS}", then=_set_dtype, add=_PYTHON_INDEXING),
    "slice": Row("slice", "Input @starts[] @ends[]"),
    "strided_slice": Row("strided_slice", "Input @starts[] @ends[] @strides[]", add=_PYTHON_INDEXING),
    "take_along_axis": Row("take_along_axis", "Input Index", "Result", "axis>Axis", add=_PYTHON_INDEXING),
    "tdm_child": Row("tdm_child", "X TreeInfo", "Child LeafMask"),
    "top_p_sampling": Row("top_p_sampling", "x ps threshold topp_seed", "out ids topk_scores topk_ids"),
    "topk": Row("top_k_v2", "X @k", "Out Indices"),
    "unique": Row("unique", "X", "Out Indices Index Counts"),
    "unique_consecutive": Row("unique_consecutive", "X", "Out Index Counts"),
}
