"""Ops that create tensors."""

from dataclasses import replace

from oarlock.formats.pir.constants import cast_element
from oarlock.formats.pir.row import Row, VariableTable, make_same_name_rows
from oarlock.program import Op, code_of, dtype_of


def _cast_value(op: Op, variables: VariableTable) -> None:
    if "value" in op.attrs:
        op.attrs["value"] = cast_element(op.attrs["value"], op.attrs["dtype"])


def _cast_values(op: Op, variables: VariableTable) -> None:
    if dtype_of(op.attrs["dtype"]).kind in "biu":
        op.attrs["values"] = [cast_element(value, op.attrs["dtype"]) for value in op.attrs["values"]]


def _set_vector_shape(op: Op, variables: VariableTable) -> None:
    op.attrs["shape"] = [len(op.attrs["values"])]


def _cast_bounds(op: Op, variables: VariableTable) -> list[Op]:
    """The legacy op has no `dtype` attribute: its result has its operands' dtype, so cast the operands."""
    dtype_code, casts = op.attrs.pop("dtype"), []
    for slot, (name,) in op.inputs.items():
        bound = variables.get_declaration(name)
        if dtype_code != -1 and bound.dtype is not None and bound.dtype != dtype_of(dtype_code):
            op.inputs[slot] = [variables.add_temporary(replace(bound, dtype=dtype_of(dtype_code)))]
            attrs = {"in_dtype": code_of(bound.dtype), "out_dtype": dtype_code}
            casts.append(Op("cast", {"X": [name]}, {"Out": list(op.inputs[slot])}, attrs))
    return [*casts, op]


ROWS = {
    **make_same_name_rows("bernoulli poisson standard_gamma"),
    **make_same_name_rows("randperm truncated_gaussian_random", ""),
    **make_same_name_rows("tril_indices triu_indices", "", "out"),
    "arange": Row("range", "Start End Step", then=_cast_bounds),
    "assign_value": Row("assign_value", "_", then=_cast_values),
    "binomial": Row("binomial", "Count Prob"),
    "dirichlet": Row("dirichlet", "Alpha"),
    "empty": Row("empty", "@shape[]"),
    "empty_like": Row("fill_any_like", add={"value": 0.0}),
    "exponential_": Row("exponential", attrs="lam>lambda"),
    "eye": Row("eye", "@num_rows @num_columns"),
    "fill": Row("fill_any_like", "X @value", add={"dtype": -1}),
    "full": Row("fill_constant", "_", then=_cast_value),
    "full_batch_size_like": Row("fill_constant_batch_size_like", "Input", then=_cast_value),
    "full_int_array": Row("assign_value", "", attrs="value>values", then=_set_vector_shape),
    "full_like": Row("fill_any_like", "X @value"),
    "full_with_tensor": Row("fill_constant", "@value @shape[]", then=_cast_value),
    "gaussian": Row("gaussian_random", "@shape[]"),
    "gaussian_inplace": Row("gaussian_inplace", "x", "out"),
    "linspace": Row("linspace", "Start Stop Num"),
    "logspace": Row("logspace", "Start Stop Num Base"),
    "multinomial": Row("multinomial", "X @num_samples"),
    "one_hot": Row("one_hot_v2", "X @depth"),
    "ones": Row("fill_constant", "", add={"value": 1}),
    "ones_like": Row("fill_any_like", add={"value": 1}),
    "randint": Row("randint", "@shape[]"),
    "range_v2": Row("range_v2", "Start End Step", then=_cast_bounds),
    "uniform": Row("uniform_random", "@shape[] @min @max"),
    "uniform_inplace": Row("uniform_random_inplace"),
    "uniform_random_batch_size_like": Row("uniform_random_batch_size_like", "Input"),
    "zeros": Row("fill_constant", "", add={"value": 0}),
    "zeros_like": Row("fill_any_like", add={"value": 0}),
}
