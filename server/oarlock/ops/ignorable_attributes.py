"""Attributes that do not affect the result of any op at inference."""

import re
from typing import Any

from oarlock.ops.arguments import plain

_IGNORABLE_NAMES = {
    # Framework metadata
    *("op_role", "op_role_var", "op_namescope", "op_callstack", "op_device", "struct_name", "name", "is_test"),
    *("stop_gradient", "persistable", "place", "place_type", "force_cpu", "inplace", "skip_eager_deletion_vars"),
    # Paddle's kernel selection and tuning
    *("use_mkldnn", "use_onednn", "use_cudnn", "use_gpudnn", "use_addto", "exhaustive_search", "workspace_size_MB"),
    *("mkldnn_data_type", "onednn_data_type", "use_quantizer", "force_fp32_output"),
    # PaddleSlim's annotations for other runtimes; the adjacent fake-quantise ops do the rounding
    *("with_quant_attr", "skip_quant", "quantization_type", "activation_bits", "weight_bits", "bit_length"),
}
_NORMALISED_IGNORABLE_NAMES = {plain(name) for name in _IGNORABLE_NAMES}
_SLIM_THRESHOLD_PATTERN = re.compile(r".+_threshold|.+_scale|@.*")
_INT8_SCALE_PATTERN = re.compile(r"scale_(in|in_eltwise|out|weights|x|y)|fused_output_scale", re.IGNORECASE)


def is_ignorable_attribute(name: str, value: Any) -> bool:
    """Whether an attribute that is not a parameter of the op's definition can be ignored."""
    if plain(name) in _NORMALISED_IGNORABLE_NAMES or value in (
        None,
        False,
        "",
        [],
        "AnyLayout",
    ):  # a disabled option
        return True
    if _INT8_SCALE_PATTERN.fullmatch(name):
        return value in (1, [1])
    return _SLIM_THRESHOLD_PATTERN.fullmatch(name) is not None
