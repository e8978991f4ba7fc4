"""The executor: prepare, run, op ranges and close."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock_client.errors import DeadlineExceededError, InvalidArgumentError, ModelLoadError, UnavailableError
from tests.runtime.programs import (
    FAST_OPTIONS,
    X,
    add_scale,
    declare_variables,
    loop,
    make_chain_program,
    make_chain_with_feed_fetch,
    make_failing_program,
    make_scope,
)
from tests.support.tiny_models import affine


def get_context(prepared, scope):
    return prepared.bind_context(prepared.get_range(0, None, is_scope_kept=False), scope, {"x": X}).context


class TestPrepare:
    def test_several_blocks_with_keep_lists(self, executor):
        program = loop()
        main_block, body = executor.prepare_blocks(program, [0, 1], keep=[["step"], ["y"]])
        first, second = make_scope(x=X), make_scope(y=X, step=X, i=np.array([0]))
        executor.run_prepared(main_block, first, local_scope=False)
        executor.run_prepared(body, second, local_scope=False)
        assert set(first) == {"step", "limit"}
        assert_array_equal(second["y"], 2 * X)

    def test_several_blocks_without_keep_lists(self, executor):
        assert [prepared.block for prepared in executor.prepare_blocks(loop(), [1, 0])] == [1, 0]

    @pytest.mark.parametrize("block", [-1, 2])
    def test_out_of_range_block_is_rejected(self, executor, block):
        with pytest.raises(InvalidArgumentError, match=f"no block {block}"):
            executor.prepare(loop(), block=block)

    @pytest.mark.parametrize("list_count", [1, 3])
    def test_keep_list_count_must_equal_block_count(self, executor, list_count):
        with pytest.raises(InvalidArgumentError, match="keep lists"):
            executor.prepare_blocks(loop(), [0, 1], keep=[["y"]] * list_count)

    @pytest.mark.parametrize(("keep", "message"), [(["missing"], "no such variable"), ("y", "list of names")])
    def test_invalid_keep_list_is_rejected(self, executor, keep, message):
        with pytest.raises(InvalidArgumentError, match=message):
            executor.prepare(make_chain_program(), keep=keep)

    def test_prepare_compiles_before_first_run(self, executor):
        prepared = executor.prepare(make_chain_with_feed_fetch())
        assert executor.stats.snapshot().context_cache == {"miss": 1, "hit": 0}
        executor.run_prepared(prepared, feeds={"x": X})
        executor.run_prepared(prepared, feeds={"x": X[:1]})
        assert executor.stats.snapshot().context_cache == {"miss": 1, "hit": 2}

    def test_error_names_unsupported_op(self, executor):
        program = make_chain_program()
        program.blocks[0].ops[0].type = "no_such_op"
        with pytest.raises(ModelLoadError, match="no_such_op"):
            executor.prepare(program, keep=["y"])

    def test_later_program_changes_do_not_affect_prepared_block(self, executor):
        program = make_chain_with_feed_fetch()
        prepared = executor.prepare(program)
        program.blocks[0].ops[1].attrs["scale"] = 100.0
        assert_array_equal(executor.run_prepared(prepared, make_scope(), {"x": X})["y"], 8 * X + 3)


class TestRun:
    def test_default_run_uses_and_drops_child_scope(self, executor):
        root = make_scope(x=X)
        executor.run_prepared(executor.prepare(make_chain_program(), keep=["y"]), root)
        assert (set(root), root.children) == ({"x", "w"}, [])
        assert executor.stats.snapshot().scopes_dropped == 1

    def test_child_scope_is_dropped_on_failure(self, executor):
        root = oarlock.Scope()
        with pytest.raises(InvalidArgumentError, match="negative"):
            executor.run(make_failing_program(), {"x": -X}, scope=root)
        assert root.children == []
        assert executor.stats.snapshot().scopes_alive == 0

    @pytest.mark.parametrize("keep_kids", [False, True])
    def test_run_without_local_scope_drops_children_unless_keep_kids(self, executor, keep_kids):
        root = make_scope(x=X)
        child = root.child()
        child["note"] = X
        executor.run_prepared(
            executor.prepare(make_chain_program(), keep=["y"]), root, local_scope=False, keep_kids=keep_kids
        )
        assert_array_equal(root["y"], 8 * X + 3)
        assert (root.children, list(child)) == (([child], ["note"]) if keep_kids else ([], []))

    def test_local_scope_preserves_other_children(self, executor):
        root = oarlock.Scope()
        child = root.child()
        executor.run(make_chain_with_feed_fetch(), {"x": X}, scope=root)
        assert root.children == [child]
        assert executor.stats.snapshot().scopes_alive == 1

    def test_create_vars_false_does_not_add_weights(self, executor):
        prepared = executor.prepare(make_chain_program(), keep=["y"])
        scope = make_scope(x=X)
        with pytest.raises(InvalidArgumentError, match="'w' has no value"):
            executor.run_prepared(prepared, scope, create_vars=False)
        scope["w"] = np.zeros(4, "float32")
        executor.run_prepared(prepared, scope, create_vars=False)
        assert_array_equal(scope["y"], 8 * X)

    def test_run_without_local_scope_requires_scope(self, executor):
        with pytest.raises(InvalidArgumentError, match="needs a scope"):
            executor.run(make_chain_with_feed_fetch(), {"x": X}, local_scope=False)

    def test_variables_need_not_be_declared(self, executor):
        program = oarlock.Program()
        add_scale(program.blocks[0], "x", "y", 2.0)
        for x in (X, np.arange(3), np.float32(2)):
            result = executor.run(program, {"x": x}, ["y"])["y"]
            assert_array_equal(result, np.asarray(2 * x), strict=True)

    def test_modified_program_is_prepared_again(self, executor):
        program = make_chain_program()
        assert_array_equal(executor.run(program, {"x": X}, ["y"])["y"], 8 * X + 3)
        program.weights["w"] = np.zeros(4, "float32")
        assert_array_equal(executor.run(program, {"x": X}, ["y"])["y"], 8 * X)
        program.blocks[0].ops[0].attrs["scale"] = 1.0
        for _ in range(2):
            assert_array_equal(executor.run(program, {"x": X}, ["y"])["y"], 4 * X)
        assert executor.stats.snapshot().context_cache == {"miss": 3, "hit": 1}

    def test_expired_deadline_stops_run(self, executor):
        with pytest.raises(DeadlineExceededError):
            executor.run(make_chain_with_feed_fetch(), {"x": X}, deadline=0)

    def test_concurrent_runs_get_separate_results(self, executor):
        prepared, root = executor.prepare(make_chain_with_feed_fetch()), oarlock.Scope()
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda n: executor.run_prepared(prepared, root, {"x": X + n})["y"], range(200)))
        assert_array_equal(results, [8 * (X + n) + 3 for n in range(200)])


class TestRanges:
    def test_liveness_is_computed_from_whole_block(self, executor):
        prepared, scope = executor.prepare(make_chain_program(), keep=["y"]), make_scope(x=X)
        executor.run_prepared(prepared, scope, end=3, local_scope=False)
        assert set(scope) == {"w", "a", "c"}
        executor.run_prepared(prepared, scope, start=3, local_scope=False)
        assert set(scope) == {"w", "y"}
        assert_array_equal(scope["y"], 8 * X + 3)

    def test_indexes_refer_to_original_ops_including_feed_and_fetch(self, executor):
        program = affine()  # feed, matmul, add, fetch; the passes would fuse matmul and add into one fc
        prepared, scope = executor.prepare(program), oarlock.Scope()
        assert executor.run_prepared(prepared, scope, {"x": X}, end=2, local_scope=False) == {}
        assert_array_equal(scope["product"], 2 * X)
        scope["product"] = X
        assert_array_equal(executor.run_prepared(prepared, scope, start=2)["y"], X + 2)

    def test_each_range_is_compiled_once(self, executor):
        prepared, root = executor.prepare(make_chain_program(), keep=["y"]), oarlock.Scope()
        executor.stats.reset()
        for row_count in (1, 2, 2):
            with root.child() as scope:
                scope["x"] = X[:row_count]
                for start, end in [(0, 2), (2, 4)]:
                    executor.run_prepared(prepared, scope, start=start, end=end, local_scope=False)
        assert executor.stats.snapshot().context_cache == {"miss": 2, "hit": 4}

    @pytest.mark.parametrize(("start", "end"), [(-1, 2), (3, 2), (0, 5)])
    def test_out_of_bounds_range_is_rejected(self, executor, start, end):
        with pytest.raises(InvalidArgumentError, match="not within the block's 4 ops"):
            executor.run_prepared(executor.prepare(make_chain_program()), make_scope(x=X), start=start, end=end)

    def test_error_names_value_missing_from_earlier_range(self, executor):
        with pytest.raises(InvalidArgumentError, match="'a' has no value"):
            executor.run_prepared(executor.prepare(make_chain_program(), keep=["y"]), make_scope(x=X), start=1)


class TestClose:
    def test_close_frees_regions_of_referenced_blocks(self):
        executor, root = oarlock.Executor(**FAST_OPTIONS), oarlock.Scope()
        prepared = executor.prepare(make_chain_with_feed_fetch(), root)
        region = weakref.ref(get_context(prepared, root).regions[0])
        gc.collect()
        assert region() is not None
        executor.close()
        gc.collect()
        assert region() is None
        with pytest.raises(UnavailableError, match="closed"):
            executor.run_prepared(prepared, root, {"x": X})

    def test_executors_share_no_contexts(self, executor):
        program, root = make_chain_with_feed_fetch(), oarlock.Scope()
        with oarlock.Executor(**FAST_OPTIONS) as other:
            other_block, own_block = other.prepare(program, root), executor.prepare(program, root)
            assert get_context(other_block, root) is not get_context(own_block, root)
            with pytest.raises(InvalidArgumentError, match="another executor"):
                executor.run_prepared(other_block, root, {"x": X})
        assert_array_equal(executor.run_prepared(own_block, root, {"x": X})["y"], 8 * X + 3)

    @pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
    def test_programs_differing_only_in_weights_get_separate_outputs(self, engine):
        programs = {coefficient: affine(coefficient) for coefficient in (2.0, 5.0)}
        models = {
            coefficient: oarlock.Model(program, engine=engine, threads=1) for coefficient, program in programs.items()
        }
        with oarlock.Executor(engine=engine, threads=1) as executor:
            for coefficient in (2.0, 5.0, 2.0, 5.0):
                assert_array_equal(executor.run(programs[coefficient], {"x": X})["y"], coefficient * X + coefficient)
                assert_array_equal(models[coefficient].run({"x": X})["y"], coefficient * X + coefficient)


def test_unknown_place_is_rejected():
    oarlock.Executor("CPU").close()
    with pytest.raises(InvalidArgumentError, match=r"device must be .* got 'xpu:0'"):
        oarlock.Executor("xpu:0")


def test_constructed_program_survives_write_and_read(tmp_path, executor):
    program = loop()
    declare_variables(program, "unused")
    oarlock.write_program(oarlock.with_feed_fetch(program, ["x"], ["y"]), tmp_path / "loop")
    assert_array_equal(executor.run(oarlock.read_program(tmp_path / "loop"), {"x": X})["y"], 7 * X)
