"""A batch of sequences gives the same outputs unsplit and in parts."""

import numpy as np
import pytest

from oarlock import LoDTensor, Program
from oarlock.runtime.autotune.batch_split import SequenceSplitVariant, are_sequences_independent, count_sequence_parts
from oarlock_client.errors import InvalidArgumentError
from tests.support.answers import assert_same_answers, in_order
from tests.support.programs import as_model, binary

RNG = np.random.default_rng(0)
OFFSETS = np.cumsum([0, *RNG.integers(0, 40, 30)])
FEEDS = {"ids": LoDTensor(RNG.integers(0, 9, (OFFSETS[-1], 1)), [OFFSETS]), "start": RNG.random((30, 2), np.float32)}


def make_tagger(softmax_axis):
    program = Program()
    block = program.blocks[0]
    program.add_weight("table", RNG.random((9, 6), np.float32))
    program.add_weight("r", RNG.random((2, 6), np.float32))
    block.add_var("start", np.float32, [-1, 2])
    block.add_op("lookup_table", {"W": "table", "Ids": "ids"}, {"Out": "gates"})
    block.add_op("gru", {"Input": "gates", "Weight": "r", "H0": "start"}, {"Hidden": "hidden"}, is_reverse=True)
    block.add_op("softmax", {"X": "hidden"}, {"Out": "tags"}, axis=softmax_axis)
    block.add_op("sequence_pool", {"X": "hidden"}, {"Out": "pooled"}, pooltype="SUM")
    binary(block, "elementwise_add", "pooled", "start", "summary")
    model = as_model(program, FEEDS, ["tags", "summary"], engine="onnxruntime")
    (region,) = model.context.steps
    return model, region


@pytest.mark.parametrize("core_count", [1, 3])
def test_split_batch_matches_the_unsplit_batch(core_count):
    model, region = make_tagger(softmax_axis=1)
    assert are_sequences_independent(region.compiler)
    variant = SequenceSplitVariant(region.fallback_variant, core_count)
    values = [FEEDS[name] for name in region.inputs]
    expected = region.fallback_variant.compute_outputs(values)
    assert_same_answers(variant.compute_outputs(values), expected)
    for _ in range(12):  # enough for each candidate's turn in the benchmark
        assert_same_answers(in_order(model.run(FEEDS)), expected)

    invalid = FEEDS | {"ids": LoDTensor(FEEDS["ids"].data + 1, [OFFSETS])}
    with pytest.raises(InvalidArgumentError, match="id 9"):
        variant.compute_outputs([invalid[name] for name in region.inputs])


def test_cross_row_dependency_prevents_splitting():
    assert not are_sequences_independent(make_tagger(softmax_axis=0)[1].compiler)


def test_misaligned_inputs_prevent_splitting():
    ids, start = FEEDS.values()
    assert count_sequence_parts([ids, start, ids], 2) == 4
    assert (
        count_sequence_parts([ids, start[:1]], 2)
        == count_sequence_parts([ids, LoDTensor(ids.data, [OFFSETS[[0, -1]]])], 2)
        == 0
    )
