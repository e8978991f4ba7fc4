"""Checks the rows against Paddle's op definitions: PIR ops from the headers of 3.3.1, and legacy ops from 2.6.2."""

import re

import pytest

from oarlock.formats.pir.ops import FAMILIES, OP_VERSIONS, ROWS
from tests.oracle import PADDLE2, PADDLE3

# Slots and attributes that Paddle added after 2.6. They keep their PIR names.
ADDED_AFTER_2_6 = {
    "argsort": "stable",
    "assign_value": "values",
    "cumprod": "exclusive reverse",
    "histogram": "Weight density",
    "kldiv_loss": "log_target",
    "max_pool2d_with_index": "ceil_mode",
    "max_pool3d_with_index": "ceil_mode",
    "nanmedian": "mode",
    "rms_norm": "X Scale Y Invvar normalized_shape",
    "round": "decimals",
    "thresholded_relu": "value",
    "top_p_sampling": "topp_seed topk_scores topk_ids k mode",
    "truncated_gaussian_random": "a b",
}
ADDED_QUANTISATION_ATTRIBUTES = {"round_type", "qmin", "qmax", "group_size"}


@pytest.fixture(scope="module")
def pir_signatures():
    """Operands, results and attributes by op."""
    assert PADDLE3.version
    (header,) = PADDLE3.environment.glob("lib/*/site-packages/paddle/include/**/operator/ir/pd_op.h")
    signatures = {}
    for text in header.read_text().split("\nclass ")[1:]:
        operands = re.findall(r"(\w+)\(\) \{ return operand_source", text)
        results = re.findall(r"(\w+)\(\) \{ return result", text)
        builders = [line for line in re.findall(r"void Build\(.*&argument(.*)\);", text) if "AttributeMap" not in line]
        arguments = re.sub(r"=\{[^}]*\}|=[^,]*", "", builders[-1] if builders else "").split(", ")[1:]
        attrs = {argument.split()[-1] for argument in arguments if "pir::Value" not in argument}
        signatures[re.search(r'"pd_op\.(\w+)"', text)[1]] = operands, results, attrs - {"place", *operands}
    return signatures


def describe_legacy_ops(output_directory):
    import paddle
    from paddle.base import core, framework
    from paddle.base.proto import framework_pb2

    program = paddle.static.Program()
    core.save_op_version_info(program.desc)
    program_proto = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
    ops = {
        proto.type: [{field.name for field in fields} for fields in (proto.inputs, proto.outputs, proto.attrs)]
        for proto in framework.get_all_op_protos()
    }
    return ops, {pair.op_name: pair.op_version.version for pair in program_proto.op_version_map.pair}


@pytest.fixture(scope="module")
def legacy_definitions():
    return PADDLE2.cached(describe_legacy_ops)[1]


def test_no_op_has_two_rows():
    assert sum(len(family.ROWS) for family in FAMILIES) == len(ROWS)


def test_rows_name_every_operand_and_result(pir_signatures):
    mismatched = []
    for name in ROWS.keys() & pir_signatures.keys():
        forms = [pir_signatures[form] for form in (name, f"{name}_") if form in pir_signatures]
        outputs = [slot for slot in ROWS[name].outputs.split() if slot != "XShape"]  # early versions had it
        if (len(ROWS[name].inputs.split()), len(outputs)) not in [(len(form[0]), len(form[1])) for form in forms]:
            mismatched.append(name)
    assert not mismatched


def test_every_row_matches_an_existing_pir_op(pir_signatures):
    headers = PADDLE3.environment.glob("lib/*/site-packages/paddle/include/**/operator/ir/[cm]*_op.h")
    manual_op_names = {name for header in headers for name in re.findall(r'"pd_op\.(\w+)"', header.read_text())}
    assert not ROWS.keys() - pir_signatures.keys() - manual_op_names


def test_rows_use_paddle_2_slot_and_attribute_names(pir_signatures, legacy_definitions):
    unknown_names = {}
    for name in ROWS.keys() & pir_signatures.keys():
        row = ROWS[name]
        if row.type not in legacy_definitions[0]:
            continue
        inputs, outputs, attrs = legacy_definitions[0][row.type]
        slots = row.inputs.split()
        unknown = {slot for slot in slots if not slot.startswith("@")} - inputs | set(row.outputs.split()) - outputs
        unknown |= {slot.strip("@[]") for slot in slots if slot.startswith("@")} - attrs
        unknown |= row.translate_attrs(dict.fromkeys(pir_signatures[name][2], 0)).keys() - attrs - set(row.add)
        unknown -= {"_", "python_indexing", *ADDED_AFTER_2_6.get(row.type, "").split(), *ADDED_QUANTISATION_ATTRIBUTES}
        if unknown - ({"Bias", "dtype"} if row.then else set()):  # these become separate ops
            unknown_names[name] = unknown
    assert not unknown_names


def test_op_versions_match_paddle_2(legacy_definitions):
    types = {row.type for row in ROWS.values()} | OP_VERSIONS.keys()
    assert {name: version for name, version in legacy_definitions[1].items() if name in types} == OP_VERSIONS
