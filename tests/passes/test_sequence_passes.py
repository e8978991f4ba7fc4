"""The passes for embeddings, recurrent layers and control flow preserve the outputs."""

import numpy as np
import pytest

from oarlock import LoDTensor, Program
from oarlock.ops.families.sequence.pooling import POOLINGS
from oarlock_client.errors import InvalidArgumentError
from tests.support.answers import assert_same_answers
from tests.support.programs import add_branch, add_counted_loop, as_model, binary


def make_uniform_array(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def optimise_and_check(program, feeds, fetches):
    """The model and its op types, after checking its outputs against the same program without passes."""
    model = as_model(program, feeds, fetches)
    assert_same_answers(model.run(feeds), as_model(program, feeds, fetches, passes=False).run(feeds))
    return model, [op.type for op in model.context.program.walk()]


def make_bag_program(lengths, lookup="lookup_table", table_count=1, padding_idx=-1, pooltype="SUM"):
    program, rng = Program(), np.random.default_rng(0)
    block, feeds = program.blocks[0], {}
    for slot, slot_lengths in enumerate(lengths):
        table = program.add_weight(f"table{slot % table_count}", make_uniform_array(6 + slot % table_count, 3)).name
        feeds[f"ids{slot}"] = LoDTensor(rng.integers(0, 6, (sum(slot_lengths), 1)), [np.cumsum([0, *slot_lengths])])
        block.add_op(lookup, {"W": table, "Ids": f"ids{slot}"}, {"Out": f"rows{slot}"}, padding_idx=padding_idx)
        block.add_op("sequence_pool", {"X": f"rows{slot}"}, {"Out": f"bag{slot}"}, pooltype=pooltype, pad_value=7.0)
    return program, feeds


@pytest.mark.parametrize("pooltype", POOLINGS)
def test_bags_in_concat_are_fused_into_one_op(pooltype):
    program, feeds = make_bag_program([[2, 0, 3], [1, 1, 1], [0, 0, 0], [4, 40, 1]], padding_idx=2, pooltype=pooltype)
    program.blocks[0].add_op("concat", {"X": ["bag2", "bag0", "bag3", "bag1"]}, {"Out": "y"}, axis=1)
    assert optimise_and_check(program, feeds, ["y"])[1] == ["embedding_bags"]


@pytest.mark.parametrize("pooltype", ["AVERAGE", "MAX"])
def test_many_short_bags_are_fused(pooltype):
    program, feeds = make_bag_program(np.random.default_rng(0).integers(0, 5, (2, 200)), pooltype=pooltype)
    assert optimise_and_check(program, feeds, ["bag0", "bag1"])[1] == ["embedding_bags"]


@pytest.mark.parametrize("axis", [1, -1])
def test_rank_3_bags_with_several_tables_are_fused_beside_dense_input(axis):
    program, feeds = make_bag_program([[2, 1], [1, 1], [3, 2]], lookup="lookup_table_v2", table_count=2)
    program.blocks[0].add_op("concat", {"X": ["bag0", "bag1", "dense", "bag2"]}, {"Out": "y"}, axis=axis)
    ops = optimise_and_check(program, feeds | {"dense": make_uniform_array(2, 1, 3)}, ["y"])[1]
    assert (ops.count("embedding_bags"), ops.count("sequence_pool")) == (1, 1)


def test_separately_used_bags_with_different_batch_sizes_are_fused():
    program, feeds = make_bag_program([[2], [1, 1, 3], [2, 2]])
    feeds["ids2"] = LoDTensor(feeds["ids2"].data, [[0, 2], [0, 2, 4]])
    assert optimise_and_check(program, feeds, ["bag0", "bag1", "bag2"])[1] == ["embedding_bags"]


@pytest.mark.parametrize(
    ("ids", "offsets", "message"),
    [
        ([1, 6], [0, 1, 2], r"id 6 is outside the range \[0, 6\)"),
        ([-1, 1], [0, 1, 2], "id -1"),
        ([1, 1], [0, 2], "'ids1' has 1 sequences"),
        ([1, 1], [0, 1, 3], "LoD of 'ids1'"),
    ],
)
def test_fused_bags_reject_invalid_ids_and_lod(ids, offsets, message):
    program, feeds = make_bag_program([[1, 1], [1, 1]])
    program.blocks[0].add_op("concat", {"X": ["bag0", "bag1"]}, {"Out": "y"}, axis=1)
    with pytest.raises(InvalidArgumentError, match=message):
        as_model(program, feeds, ["y"]).run(feeds | {"ids1": LoDTensor.unchecked(np.array(ids)[:, None], [offsets])})


@pytest.mark.parametrize(("layer", "gate_count", "bias_block_count"), [("gru", 3, 3), ("lstm", 4, 7)])
def test_projection_is_fused_into_recurrent_layer(layer, gate_count, bias_block_count):
    program = Program()
    block = program.blocks[0]
    for name, shape in {
        "w": (5, 2 * gate_count),
        "b": (2 * gate_count,),
        "r": (2, 2 * gate_count),
        "bias": (1, 2 * bias_block_count),
    }.items():
        program.add_weight(name, make_uniform_array(*shape))
    binary(block, "mul", "x", "w", "product")
    binary(block, "elementwise_add", "product", "b", "gates")
    block.add_op(layer, {"Input": "gates", "Weight": "r", "Bias": "bias"}, {"Hidden": "y"}, is_reverse=True)
    feeds = {"x": LoDTensor(make_uniform_array(6, 5), [[0, 2, 6]])}
    assert optimise_and_check(program, feeds, ["y"])[1] == [f"fusion_{layer}"]
    assert layer in optimise_and_check(program, feeds, ["y", "gates"])[1]


@pytest.mark.parametrize(("op_type", "keeps_branch"), [("elementwise_mul", False), ("elementwise_floordiv", True)])
def test_small_branch_is_flattened_unless_it_can_fail(op_type, keeps_branch):
    program = Program()
    then_block, else_block = add_branch(program, program.blocks[0], "flag", sides=2)
    binary(then_block, op_type, "a", "b", "y")
    binary(else_block, "elementwise_add", "a", "b", "y")
    for flag, b in ((True, 2), (False, 0)):
        feeds = {"flag": np.array([flag]), "a": np.array(2**40 + 1), "b": np.array(b)}
        assert ("conditional_block" in optimise_and_check(program, feeds, ["y"])[1]) == keeps_branch


def test_invariant_matmul_is_hoisted_and_skipped_for_zero_iterations():
    program = Program()
    program.add_weight("w", make_uniform_array(3, 3))
    program.blocks[0].add_var("memory", np.float32, [-1, -1])
    body = add_counted_loop(program, program.blocks[0], "n")
    binary(body, "matmul_v2", "memory", "w", "keys")
    binary(body, "elementwise_add", "x", "keys", "x")
    body.add_op("assign", {"X": "memory"}, {"Out": "memory"})
    feeds = {"memory": make_uniform_array(2, 3), "x": make_uniform_array(2, 3), "n": np.array(3)}
    model, ops = optimise_and_check(program, feeds, ["x"])
    assert ops.index("matmul_v2") < ops.index("while")
    assert_same_answers(model.run(feeds | {"memory": make_uniform_array(2, 5), "n": np.array(0)}), {"x": feeds["x"]})
