"""The ProgramDesc form of each PIR op, as Paddle 2.6 would write it. See `Row` for the notation.

An op that exists only in PIR keeps its name, and its slots are its operands' names in CamelCase.
"""

from oarlock.formats.pir.ops import (
    activation,
    control,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    loss,
    nn,
    quantise,
    reduce,
    sequence,
    shape,
)
from oarlock.formats.pir.row import Row

FAMILIES = (
    activation,
    control,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    loss,
    nn,
    quantise,
    reduce,
    sequence,
    shape,
)
ROWS: dict[str, Row] = {name: row for family in FAMILIES for name, row in family.ROWS.items()}

_OPS_BY_VERSION = {
    1: """affine_grid auc clip collect_fpn_proposals conv2d conv3d conv3d_transpose cumsum depthwise_conv2d
        depthwise_conv2d_transpose elementwise_add elementwise_div elementwise_mul elementwise_pow elementwise_sub equal
        fake_channel_wise_quantize_abs_max flip gather generate_proposals_v2 greater_equal greater_than grid_sampler
        hard_shrink instance_norm leaky_relu less_equal less_than linspace lookup_table lookup_table_v2 lstsq matmul
        matrix_nms mish not_equal p_norm pixel_shuffle print softplus trace unique_consecutive yolo_box""",
    2: """allclose conv2d_transpose distribute_fpn_proposals fake_channel_wise_dequantize_max_abs fill_constant
        moving_average_abs_max_scale roi_pool roll""",
    3: "roi_align",
    4: "set_value",
}
# The op versions that Paddle 2.6 records, on which PIR's definitions are based. Any other op is at version 0.
OP_VERSIONS = {name: version for version, names in _OPS_BY_VERSION.items() for name in names.split()}


def find_row(pir_name: str) -> Row | None:
    dialect, _, name = pir_name.partition(".")
    return ROWS.get(name) or ROWS.get(name.removesuffix("_")) if dialect == "1" else None
