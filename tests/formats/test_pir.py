import json

import numpy as np
import pytest

from oarlock.formats import read_program
from oarlock_client.errors import ModelLoadError
from tests.formats.samples import data, document, fetch, make_block, make_full, make_pir_document, op, save_pir, tensor

VECTOR, INDEX = tensor(3), tensor(dtype="int64")
X, COUNT = data(1, "x", 3), data(2, "n", dtype="int64")


@pytest.fixture
def read_ops(tmp_path):
    return lambda *ops, **header: read_program(save_pir(tmp_path, document(*ops, **header)))


def list_compute_ops(block):
    return [translated for translated in block.ops if translated.type not in ("feed", "fetch")]


def make_list_type(*types):
    return {"#": "0.t_vec", "D": list(types)}


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (0.1, "float32", float(np.float32(0.1))),
        (0.1, "float64", 0.1),
        (2.0**40 + 1, "int64", 2**40 + 1),
        (2.0**63, "int64", 2**63 - 1),
        ({"#": "1.a_scalar", "D": ["int64", 2**60 + 1]}, "int64", 2**60 + 1),
        ({"#": "0.a_f64", "VD": "-INF"}, "float32", -np.inf),
    ],
)
def test_constant_operand_becomes_attribute_with_tensor_precision(read_ops, value, dtype, expected):
    program = read_ops(X, make_full(2, value, 1, dtype=dtype), op("1.clip", [1, 2, 0], {3: VECTOR}), fetch(3))
    (clip,) = list_compute_ops(program.blocks[0])
    assert (clip.inputs, repr(clip.attrs)) == ({"X": ["x"]}, repr({"min": expected}))


def test_list_operand_becomes_attribute_only_if_all_constant(read_ops):
    program = read_ops(
        X,
        COUNT,
        make_full(3, -1.0, dtype="int64"),
        make_full(4, 1.0, dtype="int64"),
        op("0.combine", [3, 4], {5: make_list_type(INDEX, INDEX)}),
        op("0.combine", [3, 2], {6: make_list_type(INDEX, INDEX)}),
        op("1.reshape", [1, 5], {7: tensor(3, 1)}),
        op("1.reshape", [1, 6], {8: tensor(-1, -1)}),
    )
    minus_one, fixed, computed = list_compute_ops(program.blocks[0])
    assert (fixed.type, fixed.inputs, fixed.attrs) == ("reshape2", {"X": ["x"]}, {"shape": [-1, 1]})
    assert (computed.inputs["shape"], computed.attrs) == ([*minus_one.output_names, "n"], {})


def test_list_results_become_list_slots(read_ops):
    program = read_ops(
        X,
        op("1.unbind", [1], {2: make_list_type(tensor(), tensor(), tensor())}, axis=0),
        op("0.split", [2], {3: tensor(), 4: tensor(), 5: tensor()}),
        op("0.slice", [2], {6: tensor()}, index=0),
        op("1.subtract", [5, 6], {7: tensor()}),
    )
    unbind, subtract = list_compute_ops(program.blocks[0])
    first, _, last = unbind.outputs["Out"]
    assert (subtract.type, subtract.inputs) == ("elementwise_sub", {"X": [last], "Y": [first]})


def test_in_place_op_writes_new_variable_unless_old_id_is_read(read_ops):
    common_ops = X, op("1.exp", [1], {2: VECTOR}), op("1.relu_", [2], {3: VECTOR}), op("1.tanh_", [3], {4: VECTOR})
    assert (
        len({translated.output_names[0] for translated in list_compute_ops(read_ops(*common_ops, fetch(4)).blocks[0])})
        == 3
    )
    assert [translated.output_names for translated in list_compute_ops(read_ops(*common_ops, fetch(2)).blocks[0])] == [
        ["y"]
    ] * 3


def test_overwritten_constant_is_not_inlined(read_ops):
    program = read_ops(
        X, make_full(2, 1.0, 1), op("1.increment_", [2], {3: tensor(1)}, value=1.0), op("1.scale", [1, 2], {4: VECTOR})
    )
    _, increment, scale = list_compute_ops(program.blocks[0])
    assert (scale.inputs["scale"], scale.attrs) == (increment.outputs["Out"], {})


def test_outputs_keep_their_names_when_repeated_or_fed(read_ops):
    program = read_ops(X, op("1.exp", [1], {2: VECTOR}), fetch(2, "a", 2), fetch(2, "b", 0), fetch(1, "exp.2", 1))
    assert (program.feed_names, program.fetch_names) == (["x"], ["b", "exp.2", "a"])
    copies = [
        (translated.input("X"), *translated.output_names) for translated in list_compute_ops(program.blocks[0])[1:]
    ]
    assert copies == [("a", "b"), ("x", "exp.2")]


def test_loop_carried_values_are_assigned_in_parallel(read_ops):
    body = make_block(op("2.yield", [3, -2, -1], {}), arguments={-1: VECTOR, -2: tensor(4)})
    program = read_ops(
        X, data(2, "z", 4), data(3, "go", dtype="bool"), op("1.while", [3, 1, 2], {4: VECTOR, 5: tensor(4)}, body),
        fetch(4, "a"), fetch(5, "b", 1),
    )  # fmt: skip
    value_sources = {name: name for name in program.feed_names}
    for copy in program.walk():
        if copy.type == "assign":
            value_sources[copy.output_names[0]] = value_sources[copy.input("X")]
    assert (value_sources["a"], value_sources["b"]) == ("z", "x")
    assert program.find_var("a").shape == program.find_var("b").shape == (-1,)


def test_ops_without_translation_row_are_kept(read_ops):
    program = read_ops(X, op("3.gap", [1], {2: VECTOR}, size=2), op("1.novel", [1, 0, 2], {3: VECTOR}), fetch(3))
    gap, novel = list_compute_ops(program.blocks[0])
    assert (gap.type, gap.inputs, gap.attrs) == ("gap", {"X": ["x"]}, {"size": 2})
    assert (novel.type, novel.input_names, novel.outputs) == ("novel", ["x", *gap.outputs["Out"]], {"Out": ["y"]})


@pytest.mark.parametrize(("version", "float_tag"), [(1, "0.a_f32"), (2, "0.a_f32"), (3, "0.a_f32"), (4, "0.a_f64")])
def test_every_file_version_translates_to_same_op(read_ops, version, float_tag):
    program = read_ops(
        X, op("1.leaky_relu", [1], {2: VECTOR}, negative_slope={"#": float_tag, "D": 0.25}), version=version
    )
    assert (list_compute_ops(program.blocks[0])[0].attrs, program.op_versions) == ({"alpha": 0.25}, {"leaky_relu": 1})


def make_nested_ifs(depth):
    return op("1.if", [1], {}, make_block(*[make_nested_ifs(depth - 1)] if depth else []))


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([op("1.relu", [9], {2: VECTOR})], "value 9 is read where it is not defined"),
        ([op("1.if", [1], {}, make_block(op("1.relu", [1], {2: VECTOR}))), fetch(2)], "value 2 is read where"),
        ([op("1.relu", [1], {1: VECTOR})], "value 1 is defined twice"),
        ([op("1.relu", [1, 1], {2: VECTOR})], "1.relu has 2 operands"),
        ([op("1.relu", [1], {2: VECTOR}, invalid={"#": "0.a_pointer", "D": 1})], "unknown type '0.a_pointer'"),
        ([op("1.relu", [1], {2: VECTOR}, invalid={"#": "0.a_i64", "D": "1"})], "expected int"),
        ([data(2, "x", 1)], "two values are named 'x'"),
        ([make_nested_ifs(40)], "blocks deep"),
        (
            [
                op("0.combine", [1] * 3000, {2: make_list_type()}),
                *[op("1.add_n", [2], {3 + index: VECTOR}) for index in range(500)],
            ],
            "operand count, with lists expanded, exceeds",
        ),
    ],
)
def test_malformed_program_is_rejected(read_ops, ops, message):
    with pytest.raises(ModelLoadError, match=f"model.json: .*{message}"):
        read_ops(X, *ops)


def test_newer_file_version_is_rejected(read_ops):
    with pytest.raises(ModelLoadError, match="PIR version 5 is not supported"):
        read_ops(X, version=5)


@pytest.mark.parametrize("size", [0, 10, 100, -1])
def test_truncated_file_is_named_in_error(tmp_path, size):
    (save_pir(tmp_path) / "model.json").write_text(json.dumps(make_pir_document())[:size])
    with pytest.raises(ModelLoadError, match=r"model.json: the JSON is truncated"):
        read_program(tmp_path)


def test_deeply_nested_json_is_rejected(tmp_path):
    (tmp_path / "model.json").write_text('{"base_code": {"magic": "pir"}, "program": ' + "[" * 100_000)
    with pytest.raises(ModelLoadError, match="nested too deeply"):
        read_program(tmp_path)
