"""What the garbage collector frees, and when."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.program import BlockRef
from tests.runtime.programs import (
    FAST_OPTIONS,
    X,
    add_scale,
    add_sum,
    counter,
    declare_variables,
    loop,
    make_chain_program,
    make_chain_with_feed_fetch,
    make_scope,
)

OP_BY_OP_OPTIONS = {**FAST_OPTIONS, "op_by_op": True, "passes": False, "warm_up": False}


def trace_live_values(gc_threshold):
    """The chain's values that are alive before each step, according to weak references, and the run's stats."""
    model = oarlock.Model(make_chain_with_feed_fetch(), **OP_BY_OP_OPTIONS, gc_threshold=gc_threshold)
    references, live_names = {}, []

    def observe_step(step, scope, state):
        live_names.append("".join(name for name, reference in references.items() if reference() is not None))
        results = list(step.run(scope, state))
        references.update({name: weakref.ref(value) for name, value in results})
        return results

    model.run_observed({"x": X}, observe_step)
    return live_names, model.stats.snapshot()


def test_value_is_freed_after_last_reader():
    live_names, stats = trace_live_values(0)
    assert live_names == ["", "a", "ab", "ac"]
    assert (stats.gc_freed_vars, stats.gc_freed_bytes, stats.run_peak_bytes) == (4, 4 * X.nbytes, 3 * X.nbytes)


@pytest.mark.parametrize(
    ("value_count", "last_live_names", "freed_count"), [(2, "ac", 4), (3, "abc", 4), (5, "abc", 0)]
)
def test_garbage_accumulates_up_to_threshold(value_count, last_live_names, freed_count):
    live_names, stats = trace_live_values(value_count * X.nbytes)  # x dies first, then b, then a and c
    assert (live_names[-1], stats.gc_freed_vars) == (last_live_names, freed_count)


def test_negative_threshold_disables_gc():
    live_names, stats = trace_live_values(-1)
    assert live_names == ["", "a", "ab", "abc"]
    assert (stats.gc_freed_vars, stats.run_peak_bytes) == (0, 5 * X.nbytes)


@pytest.mark.parametrize("disabled_by", ["prepare", "threshold"])
def test_scope_retains_every_variable_with_gc_off(disabled_by):
    with oarlock.Executor(**FAST_OPTIONS, gc_threshold=-1 if disabled_by == "threshold" else 0) as executor:
        scope = make_scope(x=X)
        executor.run_prepared(
            executor.prepare(make_chain_program(), gc=disabled_by != "prepare"), scope, local_scope=False
        )
    assert set(scope) == set("xwabcy")
    assert_array_equal(scope["c"], 6 * X + 3)


def test_kept_fetched_and_persistable_values_are_not_freed(op_by_op_executor):
    program = counter()
    declare_variables(program, "kept", "dead", "z")
    block = program.blocks[0]
    for source, target in [("x", "kept"), ("kept", "dead"), ("dead", "z")]:
        add_scale(block, source, target, 2.0)
    add_sum(block, "z", "y", "z")
    scope = oarlock.Scope()
    op_by_op_executor.run_prepared(
        op_by_op_executor.prepare(program, keep=["kept", "z", "x"]), scope, {"x": X}, local_scope=False
    )
    assert set(scope) == {"x", "kept", "z", "y", "count"}


def test_value_read_by_loop_body_is_not_freed(op_by_op_executor):
    assert_array_equal(op_by_op_executor.run(loop(), {"x": X}, ["y"])["y"], 7 * X)


def test_value_read_by_branch_body_is_not_freed(op_by_op_executor):
    program = make_chain_program()
    program.blocks[0].add_var("flag", "bool", [1])
    body = program.add_block()
    add_sum(body, "y", "b", "y")
    branch = {"sub_block": BlockRef(body.index), "is_scalar_condition": True}
    program.blocks[0].add_op("conditional_block", {"Cond": "flag"}, {}, **branch)
    for flag in (True, False):
        result = op_by_op_executor.run(program, {"x": X, "flag": np.array([flag])}, ["y"])["y"]
        assert_array_equal(result, 8 * X + 3 + flag * (2 * X + 1))


def test_value_read_by_recurrent_step_is_not_freed(op_by_op_executor):
    program = oarlock.Program()
    block, step = program.blocks[0], program.add_block()
    declare_variables(program, "x", "h")
    for name in ("start", "bias"):
        block.add_var(name, "float32", [4])
    for name in ("x", "previous", "h"):
        step.add_var(name, "float32", [4])
    add_scale(block, "start", "bias", bias=10.0)
    add_sum(step, "x", "previous", "h")
    add_sum(step, "h", "bias", "h")
    slots = {"inputs": "x", "initial_states": "start", "parameters": "bias"}
    states = {"ex_states": ["previous"], "states": ["h"], "sub_block": BlockRef(step.index)}
    block.add_op("recurrent", slots, {"outputs": "h"}, **states)
    result = op_by_op_executor.run(program, {"x": X, "start": np.zeros(4, "float32")}, ["h"])["h"]
    assert_array_equal(result, np.cumsum(X + 10, axis=0))


def test_run_does_not_free_parent_scope_variables(op_by_op_executor):
    root = make_scope(x=X)
    op_by_op_executor.run_prepared(
        op_by_op_executor.prepare(make_chain_program(), keep=["y"]), root.child(), local_scope=False
    )
    assert set(root) == {"x", "w"}
