"""Elementwise arithmetic, comparisons and logic."""

from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of

_TRAILING_AXES = {"axis": -1}  # broadcast as NumPy does


def _set_in_dtype(op: Op, variables: VariableTable) -> None:
    if (dtype := variables.get_declaration(op.inputs["X"][0]).dtype) is not None:
        op.attrs["in_dtype"] = code_of(dtype)


ROWS = {
    **make_same_name_rows("abs ceil floor reciprocal rint rsqrt sign sqrt square trunc"),
    **make_same_name_rows("digamma erf erfinv exp expm1 gammaln lgamma log log10 log1p log2 logit"),
    **make_same_name_rows("acos acosh asin asinh atan atanh cos cosh sin sinh tan"),
    **make_same_name_rows("angle as_complex as_real conj imag real"),
    **make_same_name_rows("bitwise_not logical_not"),
    **make_same_name_rows("i0 i0e i1 i1e polygamma", "x", "out"),
    **make_same_name_rows("greater_equal greater_than less_equal less_than", "X Y", add=_TRAILING_AXES),
    **make_same_name_rows("equal equal_all not_equal", "X Y", add={"within": 1e-15}),
    **make_same_name_rows("bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor", "X Y"),
    **make_same_name_rows("bitwise_left_shift bitwise_right_shift complex copysign gammaincc trunc_divide", "X Y"),
    **make_same_name_rows("allclose isclose", "Input Other @rtol @atol"),
    "add": Row("elementwise_add", "X Y", add=_TRAILING_AXES),
    "add_n": Row("sum", mutated_index=None),
    "atan2": Row("atan2", "X1 X2"),
    "cast": Row("cast", attrs="dtype>out_dtype", then=_set_in_dtype),
    "clip": Row("clip", "X @min @max"),
    "divide": Row("elementwise_div", "X Y", add=_TRAILING_AXES),
    "elementwise_pow": Row("elementwise_pow", "X Y", add=_TRAILING_AXES),
    "floor_divide": Row("elementwise_floordiv", "X Y", add=_TRAILING_AXES),
    "fmax": Row("elementwise_fmax", "X Y"),
    "fmin": Row("elementwise_fmin", "X Y"),
    "heaviside": Row("elementwise_heaviside", "X Y"),
    "isfinite": Row("isfinite_v2"),
    "isinf": Row("isinf_v2"),
    "isnan": Row("isnan_v2"),
    "lerp": Row("lerp", "X Y Weight"),
    "maximum": Row("elementwise_max", "X Y", add=_TRAILING_AXES),
    "minimum": Row("elementwise_min", "X Y", add=_TRAILING_AXES),
    "multiply": Row("elementwise_mul", "X Y", add=_TRAILING_AXES),
    "nextafter": Row("nextafter", "x y", "out"),
    "partial_sum": Row("partial_sum"),
    "pow": Row("pow", attrs="y>factor"),
    "remainder": Row("elementwise_mod", "X Y", add=_TRAILING_AXES),
    "round": Row("round", add={"half_to_even": True}),
    "scale": Row("scale", "X @scale"),
    "subtract": Row("elementwise_sub", "X Y", add=_TRAILING_AXES),
    "where": Row("where", "Condition X Y", mutated_index=1),
}
