"""Ops that rearrange a tensor or return its shape."""

from oarlock.formats.pir.row import Row, make_same_name_rows

ROWS = {
    **make_same_name_rows("broadcast_tensors flip is_empty meshgrid unbind"),
    **make_same_name_rows("diag_embed diagonal shape shape64", "Input"),
    **make_same_name_rows("as_strided view_dtype view_shape", "input", "out"),
    **make_same_name_rows("stack unstack", "X", "Y"),
    "concat": Row("concat", "X @axis"),
    "crop": Row("crop_tensor", "X @shape[] @offsets[]"),
    "diag": Row("diag_v2"),
    "expand": Row("expand_v2", "X @shape[]"),
    "expand_as": Row("expand_as_v2", "X Y"),
    "flatten": Row("flatten_contiguous_range", "X", "Out XShape"),
    "legacy_reshape": Row("reshape2", "X @shape[]", "Out XShape"),
    "numel": Row("size", "Input"),
    "pad": Row("pad", "X @pad_value"),
    "pad3d": Row("pad3d", "X @paddings[]", attrs="pad_value>value"),
    "partial_concat": Row("partial_concat"),
    "reshape": Row("reshape2", "X @shape[]", "Out XShape"),
    "reverse": Row("reverse", "X @axis[]"),
    "roll": Row("roll", "X @shifts[]"),
    "shape_broadcast": Row("shape_broadcast", "X Y"),
    "split": Row("split", "X @sections[] @axis", add={"num": 0}),
    "split_with_num": Row("split", "X @axis", add={"sections": []}),
    "squeeze": Row("squeeze2", "X @axes[]", "Out XShape"),
    "tile": Row("tile", "X @repeat_times[]"),
    "trans_layout": Row("transpose2", attrs="perm>axis"),
    "transpose": Row("transpose2", attrs="perm>axis"),
    "tril": Row("tril_triu", add={"lower": True}),
    "triu": Row("tril_triu", add={"lower": False}),
    "unsqueeze": Row("unsqueeze2", "X @axes[]", "Out XShape"),
}
