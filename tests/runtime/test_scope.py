"""The scope tree, and where a run reads and writes persistable variables."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock_client.errors import InvalidArgumentError
from tests.runtime.programs import (
    FAST_OPTIONS,
    X,
    counter,
    make_chain_program,
    make_chain_with_feed_fetch,
    make_failing_program,
    make_scope,
)


def test_lookup_searches_ancestors_and_writes_are_local():
    root = make_scope(a=1, b=2)
    leaf = root.child().child()
    leaf["b"] = 20
    assert (leaf["a"], leaf["b"], root["b"], leaf.root) == (1, 20, 2, root)
    assert ("c" in leaf, leaf.find("c"), list(leaf)) == (False, None, ["b"])
    del leaf["b"]
    assert leaf["b"] == 2


def test_dropping_scope_releases_descendants():
    root = oarlock.Scope()
    with root.child() as child:
        grandchild = child.child()
        grandchild["a"] = X
        assert root.count_descendants() == 2
    assert (root.count_descendants(), list(grandchild)) == (0, [])


def test_persistables_are_stored_in_root_and_others_in_local_scope(executor):
    root = oarlock.Scope()
    leaf = root.child().child()
    for run_count in (1, 2):
        executor.run(counter(), {"x": X}, scope=leaf, local_scope=False)
        assert (list(root), list(leaf), root["count"].item()) == (["count"], ["y"], run_count)


def test_written_persistable_is_region_input_and_causes_no_recompilation(executor):
    root = oarlock.Scope()
    prepared = executor.prepare(counter(), root)
    assert [executor.run_prepared(prepared, root, {"x": X})["y"][0, 0] for _ in range(3)] == [1, 2, 3]
    assert executor.stats.snapshot().context_cache["miss"] == 1


def test_failed_run_leaves_root_unchanged(executor):
    root = oarlock.Scope()
    with pytest.raises(InvalidArgumentError):
        executor.run(make_failing_program(), {"x": -X}, scope=root)
    assert root["count"] == 0


def test_changing_root_weight_invalidates_context(executor):
    root = oarlock.Scope()
    prepared = executor.prepare(make_chain_with_feed_fetch(), root)
    assert_array_equal(executor.run_prepared(prepared, root, {"x": X})["y"], 8 * X + 3)
    root["w"] = np.full(4, 2.0)
    root["unrelated"] = X
    for _ in range(2):
        assert_array_equal(executor.run_prepared(prepared, root, {"x": X})["y"], (8 * X + 6), strict=True)
    assert executor.stats.snapshot().context_cache["miss"] == 2


def test_root_weight_cannot_be_mutated_in_place():
    original = np.ones(4)
    root = make_scope(w=original)
    original[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        root["w"][:] = 5
    assert_array_equal(root["w"], np.ones(4))


def test_each_root_and_shadowing_child_use_their_own_weights(executor):
    prepared = executor.prepare(make_chain_with_feed_fetch())
    first, second = make_scope(w=np.zeros(4, "float32")), oarlock.Scope()
    shadowing_child = second.child()
    shadowing_child["w"] = np.full(4, 2, "float32")
    for scope, bias in [(first, 0), (second, 3), (shadowing_child, 6), (None, 3), (first, 0)]:
        assert_array_equal(executor.run_prepared(prepared, scope, {"x": X})["y"], 8 * X + bias)


def test_write_under_read_only_root_is_local_to_run(executor):
    program = counter()
    root, model = oarlock.Scope.of(program), oarlock.Model(program, **FAST_OPTIONS)
    for _ in range(2):
        assert_array_equal(executor.run(program, {"x": X}, scope=root)["y"], X + 1)
        assert_array_equal(executor.run(program, {"x": X})["y"], X + 1)
        assert_array_equal(model.run({"x": X})["y"], X + 1)
    with pytest.raises(InvalidArgumentError, match="read-only"):
        root["count"] = 1


def test_fetched_weight_is_copy(executor):
    program = make_chain_program()
    executor.run(program, {}, ["w"])["w"][:] = 9
    assert_array_equal(executor.run(program, {}, ["w"])["w"], np.ones(4))
