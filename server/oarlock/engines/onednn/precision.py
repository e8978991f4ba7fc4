"""Restricts OpenVINO's bfloat16 setting, which applies to a whole model, to selected values."""

from collections.abc import Collection
from typing import Any

import numpy as np

# OpenVINO's Python API cannot construct the attribute that keeps a node in float32, but can read one from this IR.
_MODEL_WITH_EXEMPTION = b"""<net version="11"><layers>
<layer id="0" name="x" type="Parameter" version="opset1"><data shape="" element_type="f32"/>
<rt_info><attribute name="DisablePrecisionConversion" version="0" value="f32:f16,bf16;dynamic:f16,bf16"/></rt_info>
<output><port id="0" precision="FP32"/></output></layer>
<layer id="1" name="y" type="Result" version="opset1"><input><port id="0"/></input></layer>
</layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""


def keep_float32(ov: Any, core: Any, model: Any, bfloat16_values: Collection[str]) -> None:
    """Exempt from bfloat16 every node that does not compute one of the ONNX values named in `bfloat16_values`."""
    template_model = core.read_model(_MODEL_WITH_EXEMPTION)
    [exemption] = template_model.get_parameters()[0].get_rt_info().items()
    _exempt_nodes(ov, model, bfloat16_values, *exemption)


def _exempt_nodes(ov: Any, model: Any, bfloat16_values: Collection[str], key: str, attribute: Any) -> None:
    bfloat16_ids: set[int] = set()
    for node in reversed(model.get_ordered_ops()):
        if node.get_type_name() in ("Constant", "Parameter", "Result"):
            continue
        names = {name for port in node.outputs() for name in port.get_names()}
        reader_ids = {
            target.get_node().get_instance_id() for port in node.outputs() for target in port.get_target_inputs()
        }
        # An ONNX node may become several OpenVINO nodes, of which only the last has the ONNX value's name.
        if any(name in bfloat16_values for name in names) if names else reader_ids <= bfloat16_ids:
            bfloat16_ids.add(node.get_instance_id())
            continue
        for exempt_node in (node, *(_insert_fusion_barriers(ov, node) if _is_constant_weight_matmul(node) else ())):
            exempt_node.set_rt_info(attribute, key)
        for body in _list_bodies(node):
            _exempt_nodes(ov, body, (), key, attribute)


def _is_constant_weight_matmul(node: Any) -> bool:
    if node.get_type_name() != "MatMul" or node.get_output_element_type(0).get_type_name() != "f32":
        return False
    source = node.input_value(1).get_node()
    while source.get_type_name() in ("Transpose", "Reshape"):
        source = source.input_value(0).get_node()
    return bool(source.get_type_name() == "Constant")


def _insert_fusion_barriers(ov: Any, matmul: Any) -> list[Any]:
    """Put a PReLU of slope 1, an identity, after `matmul` and after a Transpose that it reads. Return the new nodes.

    Otherwise OpenVINO fuses the bias or the Transpose into the MatMul, and the fused node loses the exemption.
    """
    slope, readers = np.ones(1, np.float32), matmul.output(0).get_target_inputs()
    barriers = [ov.opset13.prelu(matmul, slope)]
    for port in readers:
        port.replace_source_output(barriers[0].output(0))
    if matmul.input_value(0).get_node().get_type_name() == "Transpose":
        barriers.append(ov.opset13.prelu(matmul.input_value(0), slope))
        matmul.input(0).replace_source_output(barriers[1].output(0))
    return barriers


def _list_bodies(node: Any) -> list[Any]:
    if node.get_type_name() == "If":
        return [node.get_then_body(), node.get_else_body()]
    return [node.get_function()] if node.get_type_name() in ("Loop", "TensorIterator") else []
