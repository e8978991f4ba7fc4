"""Waiting requests with a LoD share a run, if their sequences are proven independent."""

import numpy as np
import pytest

import oarlock
from oarlock_client import InvalidArgumentError, LoDTensor
from tests.support import models, tiny_models
from tests.support.answers import assert_same_answers
from tests.support.gated import gated_server

SEQUENCES, ROWS = ("float32", [-1, 2], 1), ("float32", [-1, 2])


def make_op(op_type, result, attributes=None, **inputs):
    return op_type, inputs, {"Y" if op_type == "sequence_reverse" else "Out": result}, attributes or {}


def make_pool_op(source, result):
    return make_op("sequence_pool", result, {"pooltype": "SUM"}, X=source)


def make_lod_tensor(rng, lengths, make_rows):
    return LoDTensor(make_rows(rng, sum(lengths)), [np.cumsum([0, *lengths])])


def make_float_rows(rng, row_count):
    return rng.standard_normal((row_count, 2), "float32")


def compare_batched_with_unbatched(model_directory, requests):
    with gated_server(model_directory) as server:
        row_counts, futures = server.run_together(model_directory.name, requests)
    with oarlock.load(model_directory) as model:
        for feeds, future in zip(requests, futures, strict=True):
            expected = model.run(feeds)
            assert_same_answers(future.result(), expected)
            for name, value in expected.items():
                assert getattr(future.result()[name], "lod", None) == getattr(value, "lod", None)
    return row_counts


@pytest.mark.parametrize("seed", range(3))
def test_each_request_gets_its_own_rows_sequences_and_offsets(tmp_path, seed):
    ops = [
        make_op("sequence_reverse", "reversed", X="a"),
        make_pool_op("a", "pooled_a"),
        make_pool_op("b", "pooled_b"),
        make_op("sum", "total", X=["pooled_a", "pooled_b", "dense"]),
    ]
    program = tiny_models.build(
        {"a": SEQUENCES, "b": SEQUENCES, "dense": ROWS}, ops, {"reversed": SEQUENCES, "total": ROWS}
    )
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 5, 5).tolist()
    requests = [
        {name: make_lod_tensor(rng, [1, *rng.integers(0, 4, count - 1)], make_float_rows) for name in "ab"}
        | {"dense": make_float_rows(rng, count)}
        for count in counts
    ]
    assert compare_batched_with_unbatched(tiny_models.save(program, tmp_path / "m"), requests) == [sum(counts)]


@pytest.mark.parametrize(
    ("ops", "b_is_ragged"),
    [
        ([make_op("elementwise_add", "y", X="a", Y="b")], True),
        ([make_op("elementwise_add", "y", X="a", Y="b")], False),
        ([make_op("softmax", "y", {"axis": 0}, X="a")], True),
        ([make_pool_op("a", "pooled"), make_op("elementwise_add", "y", X="a", Y="pooled")], True),
    ],
    ids=["two feeds' rows", "rows and a dense feed", "across rows", "rows and their own pool"],
)
def test_rows_that_could_be_misaligned_are_not_batched(tmp_path, ops, b_is_ragged):
    program = tiny_models.build({"a": SEQUENCES, "b": SEQUENCES if b_is_ragged else ROWS}, ops, {"y": ROWS})
    rng = np.random.default_rng(0)
    requests = [  # each broadcasts, and together they have four rows of either feed
        {
            "a": make_lod_tensor(rng, [a], make_float_rows),
            "b": make_lod_tensor(rng, [b], make_float_rows) if b_is_ragged else make_float_rows(rng, 1),
        }
        for a, b in [(3, 1), (1, 3)]
    ]
    assert compare_batched_with_unbatched(tiny_models.save(program, tmp_path / "m"), requests) == [1, 1]


def test_request_whose_feeds_differ_in_sequence_count_is_not_batched(tmp_path):
    ops = [make_pool_op("a", "pooled"), make_op("elementwise_add", "y", X="pooled", Y="b")]
    program, rng = tiny_models.build({"a": SEQUENCES, "b": ROWS}, ops, {"y": ROWS}), np.random.default_rng(0)
    requests = [
        {"a": make_lod_tensor(rng, [2] * a, make_float_rows), "b": make_float_rows(rng, b)} for a, b in [(3, 1), (1, 3)]
    ]
    assert len(compare_batched_with_unbatched(tiny_models.save(program, tmp_path / "m"), requests)) == 2


def make_word_ids(rng, row_count):
    return rng.integers(0, 20, (row_count, 1))


@pytest.mark.parametrize("name", ["fluid_lac_seg", "fluid_rumor_lstm", "ctr_408_feeds"])
def test_public_models_are_batched(name):
    model_directory, reference_feeds = models.public(name)
    rng = np.random.default_rng(0)
    requests = [
        {feed: make_lod_tensor(rng, rng.integers(1, 9, count), make_word_ids) for feed in reference_feeds}
        for count in (1, 3, 2)
    ]
    assert compare_batched_with_unbatched(model_directory, requests) == [6]


def test_invalid_id_fails_only_its_own_request():
    model_directory, rng = models.public("fluid_lac_seg")[0], np.random.default_rng(0)
    requests = [{"words": make_lod_tensor(rng, [5], make_word_ids)} for _ in range(3)]
    requests[1]["words"].data[2] = -7
    with gated_server(model_directory) as server:
        row_counts, futures = server.run_together(model_directory.name, requests)
    assert row_counts[0] == 3
    with pytest.raises(InvalidArgumentError, match="-7"):
        futures.pop(1).result()
    assert [future.result().popitem()[1].lod for future in futures] == [[[0, 5]]] * 2
