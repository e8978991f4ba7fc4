"""How the runtime runs loops and branches: liveness, changing types, deadlines and memory."""

import random
import time

import numpy as np
import pytest

from oarlock import LoDTensor, Program
from oarlock.program import TensorArray, VarKind, code_of
from oarlock_client.errors import DeadlineExceededError, InvalidArgumentError
from tests.support.answers import assert_same_answers
from tests.support.programs import add_branch, add_counted_loop, add_fill_constant, as_model, binary

NAMES = "abcde"
ARITHMETIC = {"elementwise_add": np.add, "elementwise_sub": np.subtract, "elementwise_max": np.maximum}


def add_random_statements(rng, program, block, depth):
    """Adds random statements to the block, and returns a function that applies them to a dict of values."""
    actions = [add_random_statement(rng, program, block, depth) for _ in range(rng.randint(1, 4))]
    return lambda values: [action(values) for action in actions]


def add_random_statement(rng, program, block, depth):
    x, y, out = (rng.choice(NAMES) for _ in range(3))
    kind = rng.choice(["loop", "if", "if else"] * (depth > 0) + ["assign", "fill", *ARITHMETIC])
    control_name = f"t{len(program.blocks)}"
    if kind == "assign":
        block.add_op("assign", {"X": x}, {"Out": out})
        return lambda values: values.update({out: values[x]})
    if kind == "fill":
        add_fill_constant(block, out, number := rng.randint(-3, 3))
        return lambda values: values.update({out: np.int64(number)})
    if kind in ARITHMETIC:
        binary(block, kind, x, y, out)
        return lambda values: values.update({out: ARITHMETIC[kind](values[x], values[y])})
    if kind == "loop":
        body = add_random_statements(
            rng, program, add_counted_loop(program, block, "iteration_count", control_name), depth - 1
        )
        return lambda values: [body(values) for _ in range(values["iteration_count"])]
    binary(block, "less_than", x, y, control_name)
    branches = [
        add_random_statements(rng, program, body, depth - 1)
        for body in add_branch(program, block, control_name, len(kind.split()))
    ]
    return lambda values: branches[0](values) if values[x] < values[y] else [branch(values) for branch in branches[1:]]


@pytest.mark.parametrize("seed", range(60))
def test_random_nested_control_flow_matches_python(seed):
    rng, program = random.Random(seed), Program()
    interpreters = [add_random_statements(rng, program, program.blocks[0], depth=3) for _ in range(2)]
    fetches = rng.sample(NAMES, 3)
    for name in fetches:
        program.blocks[0].add_op("assign", {"X": name}, {"Out": f"final {name}"})
    example_feeds = dict.fromkeys([*NAMES, "iteration_count"], np.array(0))
    options = {"passes": seed % 3 > 0, "op_by_op": seed % 10 == 1}
    model = as_model(program, example_feeds, [f"final {name}" for name in fetches], **options)
    for iteration_count in (0, 1, 3, 2):
        values = {name: np.array(rng.randint(-5, 5)) for name in NAMES} | {"iteration_count": np.array(iteration_count)}
        actual = model.run(values)
        for interpret in interpreters:
            interpret(values)
        assert_same_answers(list(actual.values()), [values[name] for name in fetches])


def make_loop_model(*ops, fetch="x", **feeds):
    """A model that runs the ops `n` times."""
    program = Program()
    body = add_counted_loop(program, program.blocks[0], "n")
    for op_type, inputs, out, attrs in ops:
        body.add_op(op_type, inputs, {"Out": out}, **attrs)
    return as_model(program, feeds | {"n": np.array(0)}, [fetch])


def test_rank_may_grow_in_each_iteration():
    x = np.ones(2, np.float32)
    model = make_loop_model(
        ("unsqueeze2", {"X": "x"}, "x", {"axes": [0]}), ("scale", {"X": "x"}, "x", {"scale": 2.0}), x=x
    )
    for iteration_count in (0, 1, 12):
        expected = np.full([1] * iteration_count + [2], 2**iteration_count, np.float32)
        assert_same_answers(model.run({"x": x, "n": np.array(iteration_count)}), {"x": expected})


def test_dtype_may_change_after_first_iteration():
    x = np.array([0.75], np.float32)
    model = make_loop_model(
        ("scale", {"X": "x"}, "x", {"scale": 2.0}), ("cast", {"X": "x"}, "x", {"out_dtype": 3}), x=x
    )
    for iteration_count, expected in ((0, x), (1, np.array([1])), (41, np.array([2**40]))):
        assert_same_answers(model.run({"x": x, "n": np.array(iteration_count)}), {"x": expected})


def test_cast_needed_only_in_first_iteration_is_kept():
    x = np.array([0.75], np.float32)
    double, cast = ("scale", {"X": "x"}, "y", {"scale": 2.0}), ("cast", {"X": "y"}, "z", {"out_dtype": 3})
    model = make_loop_model(double, cast, ("assign", {"X": "z"}, "x", {}), x=x)
    assert_same_answers(model.run({"x": x, "n": np.array(2)}), {"x": np.array([2])})


def test_dynamic_rnn_of_gru_units_matches_gru():
    rng, program = np.random.default_rng(0), Program()
    block = program.blocks[0]
    program.add_weight("w", rng.random((2, 6), np.float32))
    for name in ("steps", "states"):
        block.add_var(name, np.float32, kind=VarKind.TENSOR_ARRAY)
    block.add_op("lod_rank_table", {"X": "x"}, {"Out": "table"})
    block.add_op("max_sequence_len", {"RankTable": "table"}, {"Out": "max_length"})
    block.add_op("lod_tensor_to_array", {"X": "x", "RankTable": "table"}, {"Out": "steps"})
    block.add_op("reorder_lod_tensor_by_rank", {"X": "start", "RankTable": "table"}, {"Out": "state"})
    body = add_counted_loop(program, block, "max_length")
    body.add_op("scale", {"X": "i"}, {"Out": "step"}, bias=-1.0)
    body.add_op("read_from_array", {"X": "steps", "I": "step"}, {"Out": "rows"})
    body.add_op("shrink_rnn_memory", {"X": "state", "RankTable": "table", "I": "step"}, {"Out": "active_state"})
    body.add_op("gru_unit", {"Input": "rows", "HiddenPrev": "active_state", "Weight": "w"}, {"Hidden": "state"})
    body.add_op("write_to_array", {"X": "state", "I": "step"}, {"Out": "states"})
    block.add_op("array_to_lod_tensor", {"X": "states", "RankTable": "table"}, {"Out": "stepwise"})
    block.add_op("gru", {"Input": "x", "H0": "start", "Weight": "w"}, {"Hidden": "fused"})
    feeds = {"x": LoDTensor(rng.random((9, 6), np.float32), [[0, 2, 2, 8, 9]]), "start": rng.random((4, 2), np.float32)}
    stepwise_output, fused_output = as_model(program, feeds, ["stepwise", "fused"]).run(feeds).values()
    assert_same_answers([stepwise_output], [fused_output])


def test_loop_preserves_lod():
    x = LoDTensor(np.ones((3, 1), np.float32), [[0, 1, 3]])
    model = make_loop_model(("scale", {"X": "x"}, "x", {"scale": 2.0}), x=x)
    assert_same_answers(model.run({"x": x, "n": np.array(5)}), {"x": LoDTensor(x.data * 32, x.lod)})


def test_output_of_zero_iteration_loop_is_rejected_by_name():
    x = np.ones(2, np.float32)
    model = make_loop_model(("relu", {"X": "x"}, "y", {}), fetch="y", x=x)
    with pytest.raises(InvalidArgumentError, match="'y'"):
        model.run({"x": x, "n": np.array(0)})
    assert_same_answers(model.run({"x": x, "n": np.array(1)}), {"y": x})


def test_index_is_checked_in_every_iteration():
    table = np.ones((5, 2), np.float32)
    model = make_loop_model(("lookup_table_v2", {"W": "table", "Ids": "i"}, "row", {}), fetch="row", table=table)
    assert_same_answers(model.run({"table": table, "n": np.array(4)}), {"row": table[4]})
    with pytest.raises(InvalidArgumentError, match=r"id 5 is outside the range \[0, 5\)"):
        model.run({"table": table, "n": np.array(100)})


@pytest.mark.parametrize("passes", [True, False])
def test_conditionally_written_variable_is_rejected_only_when_unwritten(passes):
    program = Program()
    for source, result in (("x", "y"), ("y", "z")):
        (body,) = add_branch(program, program.blocks[0], f"make {result}")
        body.add_op("scale", {"X": source}, {"Out": result}, scale=2.0)
    x, true, false = np.ones(2, np.float32), np.array(True), np.array(False)
    model = as_model(program, {"x": x, "make y": true, "make z": true}, ["z"], passes=passes)
    assert_same_answers(model.run({"x": x, "make y": true, "make z": true}), {"z": x * 4})
    for flags, missing in (({"make y": false, "make z": true}, "'y'"), ({"make y": true, "make z": false}, "'z'")):
        with pytest.raises(InvalidArgumentError, match=missing):
            model.run({"x": x} | flags)


def test_deadline_stops_infinite_loop_and_model_stays_usable():
    x = np.ones(2, np.float32)
    model = make_loop_model(("scale", {"X": "x"}, "x", {"bias": 1.0}), x=x)
    with pytest.raises(DeadlineExceededError):
        model.run({"x": x, "n": np.array(2**62)}, deadline=time.monotonic() + 0.05)
    assert_same_answers(model.run({"x": x, "n": np.array(2)}), {"x": x + 2})


def test_peak_memory_is_independent_of_iteration_count():
    x = np.ones(1000, np.float32)
    model = make_loop_model(("scale", {"X": "x"}, "y", {"bias": 1.0}), ("relu", {"X": "y"}, "x", {}), x=x)
    model.run({"x": x, "n": np.array(200)})
    stats = model.stats.snapshot()
    assert stats.run_peak_bytes < 5 * x.nbytes


def test_body_tensor_array_resets_each_iteration_and_outer_one_grows():
    program = Program()
    body = add_counted_loop(program, program.blocks[0], "n")
    for block, name in ((program.blocks[0], "outer"), (body, "inner")):
        block.add_var(name, np.int64, kind=VarKind.TENSOR_ARRAY)
        body.add_op("lod_array_length", {"X": name}, {"Out": f"{name} length"})
        body.add_op("write_to_array", {"X": "i", "I": f"{name} length"}, {"Out": name})
    program.blocks[0].add_op("stack", {"X": "outer"}, {"Y": "all"})
    model = as_model(program, {"n": np.array(0)}, ["all", "inner length"])
    for _ in range(2):
        assert_same_answers(list(model.run({"n": np.array(3)}).values()), [np.array([1, 2, 3]), np.array([0])])


def test_tensor_array_is_unchanged_by_derived_arrays():
    one, two, three = (np.full(size, size) for size in (1, 2, 3))
    base = TensorArray([one])
    arrays = base, base.with_item(1, two), base.with_item(1, three), base.with_item(2, two).without_item(0)
    arrays += (arrays[1].without_item(1).with_item(1, one), arrays[1].with_item(0, three))
    sizes = [[0 if item is None else len(item) for item in array.items] for array in arrays]
    assert sizes == [[1], [1, 2], [1, 3], [0, 2], [1, 1], [3, 2]]
    assert [array.nbytes for array in arrays] == [8 * sum(item_sizes) for item_sizes in sizes]


def test_non_scalar_branch_runs_only_if_no_input_is_empty():
    program = Program()
    block = program.blocks[0]
    block.add_var("x", np.float32, [-1])
    add_fill_constant(block, "y", 0, dtype=np.float32)
    (body,) = add_branch(program, block, "unused")
    block.ops[-1].inputs, block.ops[-1].attrs["is_scalar_condition"] = {"Cond": ["y"], "Input": ["x"]}, False
    body.add_op("fill_constant", {}, {"Out": "y"}, shape=[], value=1, dtype=code_of(np.float32))
    model = as_model(program, {"x": np.ones(1, np.float32)}, ["y"])
    assert [model.run({"x": np.ones(size, np.float32)})["y"] for size in (0, 2)] == [0, 1]
