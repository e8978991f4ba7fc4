"""Copies, tensor arrays and assertions. The translator itself handles `if` and `while`."""

from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of


def _set_item_dtype(op: Op, variables: VariableTable) -> None:
    """A Python list is saved with an undefined `dtype` attribute, so take the dtype from the result's type."""
    op.attrs.pop("dtype", None)
    if (dtype := variables.get_declaration(op.outputs["Out"][0]).dtype) is not None:
        op.attrs["dtype"] = code_of(dtype)


ROWS = {
    **make_same_name_rows("assign get_tensor_from_selected_rows lod_array_length merge_selected_rows"),
    "array_length": Row("lod_array_length"),
    "array_pop": Row("array_pop", "X", "ArrayOut Out"),
    "array_read": Row("read_from_array", "X I"),
    "array_to_tensor": Row("tensor_array_to_tensor", "X", "Out OutIndex"),
    "array_write_": Row("write_to_array", "_ X I"),
    "assert": Row("assert", "Cond Data", ""),
    "assign_array": Row("assign"),
    "assign_out_": Row("assign", "X _", mutated_index=1),
    "copy_to": Row("assign", attrs="-blocking"),
    "create_array": Row("create_array", "", then=_set_item_dtype),
    "depend": Row("assign", "X _"),
    "increment": Row("increment", attrs="value>step"),
    "memcpy": Row("assign", attrs="-dst_place_type"),
    "memcpy_d2h": Row("assign", attrs="-dst_place_type"),
    "memcpy_h2d": Row("assign", attrs="-dst_place_type"),
    "print": Row("print", "In"),
    "select_input": Row("select_input", "Mask X X"),
    "share_data": Row("assign", mutated_index=None),
    "slice_array": Row("slice", "Input @starts[] @ends[]", add={"axes": [0], "decrease_axis": []}),
    "slice_array_dense": Row("slice", "Input @starts[]", add={"axes": [0], "ends": [], "decrease_axis": [0]}),
    "write_to_array": Row("write_to_array", "I X"),
}
