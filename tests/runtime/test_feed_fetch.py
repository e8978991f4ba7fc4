"""Feed and fetch ops: checked where a program has them, added where it has none."""

from dataclasses import replace

import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.program import VarKind
from oarlock.runtime.prepared_block import is_program_unchanged, snapshot_program
from oarlock_client.errors import InvalidArgumentError
from tests.runtime.programs import X, add_scale, declare_variables, make_chain_program, make_chain_with_feed_fetch
from tests.support.tiny_models import sum_and_difference


@pytest.fixture(params=["run", "run_prepared"])
def run(request, executor):
    if request.param == "run":
        return executor.run
    return lambda program, *feeds_and_fetch, **holders: executor.run_prepared(
        executor.prepare(program), None, *feeds_and_fetch, **holders
    )


@pytest.mark.parametrize(
    ("feeds", "fetch"),
    [
        (["a", "c"], ["sum", "difference"]),
        (["a"], ["sum", "difference"]),
        (["a", "b", "sum"], ["sum", "difference"]),
        (["a", "b"], ["sum"]),
        (["a", "b"], ["sum", "a"]),
        (["a", "b"], ["sum", "difference", "a"]),
    ],
)
def test_names_and_count_must_match_ops(run, feeds, fetch):
    with pytest.raises(InvalidArgumentError, match=r"ops are for .* but the caller passed"):
        run(sum_and_difference(), dict.fromkeys(feeds, X), fetch)


@pytest.mark.parametrize("role", ["feed", "fetch"])
def test_holder_name_must_match_ops(run, role):
    program = oarlock.with_feed_fetch(make_chain_program(), ["x"], ["y"], **{f"{role}_holder": "custom"})
    assert_array_equal(run(program, {"x": X}, ["y"], **{f"{role}_holder": "custom"})["y"], 8 * X + 3)
    with pytest.raises(InvalidArgumentError, match=f"holder 'custom', not '{role}'"):
        run(program, {"x": X}, ["y"])


@pytest.mark.parametrize("role", ["feed", "fetch"])
def test_holder_type_must_match_role(run, role):
    program = make_chain_with_feed_fetch()
    variables = program.blocks[0].vars
    variables[role] = replace(variables[role], kind=VarKind.TENSOR)
    with pytest.raises(InvalidArgumentError, match=f"must be a {role}_list, but is a tensor"):
        run(program, {"x": X}, ["y"])
    del variables[role]
    with pytest.raises(InvalidArgumentError, match="is not declared"):
        run(program, {"x": X}, ["y"])


def test_col_attribute_orders_results(run):
    program = make_chain_with_feed_fetch(["y", "a"])
    for op, column in zip(program.blocks[0].ops[-2:], (1, 0), strict=True):
        op.attrs["col"] = column
    assert list(run(program, {"x": X}, ["y", "a"])) == ["a", "y"]


def test_feed_and_fetch_ops_are_added_to_copy(executor):
    program = make_chain_program()
    snapshot = snapshot_program(program)
    results = executor.run(program, {"x": X}, ["y", "b"])
    assert list(results) == ["y", "b"]
    assert_array_equal(results["b"], 2 * X + 1)
    assert is_program_unchanged(program, snapshot)
    assert (len(program.blocks[0].ops), program.find_var("feed")) == (4, None)


def test_added_holder_cannot_reuse_variable_name(executor):
    with pytest.raises(InvalidArgumentError, match="holder 'a' must be a feed_list"):
        executor.run(make_chain_program(), {"x": X}, ["y"], feed_holder="a")


def test_fed_intermediate_variable_replaces_its_producers(executor):
    assert_array_equal(executor.run(make_chain_program(), {"a": X}, ["y"])["y"], 4 * X + 3)


def test_in_place_op_does_not_modify_fed_array(executor):
    program = oarlock.Program()
    declare_variables(program, "x")
    add_scale(program.blocks[0], "x", "x", 2.0)
    x = X.copy()
    assert_array_equal(executor.run(program, {"x": x}, ["x"])["x"], 2 * X)
    assert_array_equal(x, X)


def test_error_names_unknown_fetch(executor):
    with pytest.raises(InvalidArgumentError, match="'missing'"):
        executor.run(make_chain_program(), {"x": X}, ["missing"])


@pytest.mark.parametrize(("feeds", "fetches"), [([], []), (["x"], []), ([], ["y"])])
def test_prepared_block_with_feeds_requires_feed_and_fetch_ops(executor, feeds, fetches):
    prepared = executor.prepare(oarlock.with_feed_fetch(make_chain_program(), feeds, fetches))
    with pytest.raises(InvalidArgumentError, match="needs feed and fetch ops"):
        executor.run_prepared(prepared, feeds={"x": X})
