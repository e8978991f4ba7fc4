"""With any options, a random program's outputs match a NumPy evaluation."""

import contextlib
import random

import numpy as np
import pytest

import oarlock
from tests.runtime.random_programs import STATE, evaluate, format_program, random_feeds, random_program

ENGINES = ("onednn", "onnxruntime")


def parametrize_seeds(fast_count, total_count):
    return pytest.mark.parametrize(
        "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= fast_count)) for seed in range(total_count)]
    )


def make_options(seed, **overrides):
    """Successive seeds cycle through every combination of the options."""
    return {
        "passes": not seed & 1,
        "op_by_op": bool(seed & 2),
        "engine": ENGINES[bool(seed & 4)],
        "gc_threshold": (0, -1, 700)[seed % 3],
        "threads": 1,
        "warm_up": False,
    } | overrides


@contextlib.contextmanager
def add_program_to_errors(program, *details):
    try:
        yield
    except BaseException as error:
        error.add_note(f"{details}\n{format_program(program)}")
        raise


def assert_agrees(actual, expected, names):
    assert list(actual) == list(names)
    max_magnitude = max(np.abs(value).max() for value in expected.values())
    for name in names:
        assert (actual[name].dtype, actual[name].shape) == (np.float32, expected[name].shape)
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-5 * max_magnitude, err_msg=name)


def check_model(seed, program, fetch, options):
    with add_program_to_errors(program, fetch, options), oarlock.Model(program, **options) as model:
        for run_index in range(4):
            feeds = random_feeds(4 * seed + run_index)
            assert_agrees(model.run(feeds, fetch), evaluate(program, feeds), fetch or program.fetch_names)
        assert model.stats.snapshot().scopes_alive == 0


@parametrize_seeds(40, 600)
def test_default_options_match_numpy(seed):
    check_model(seed, random_program(seed)[0], None, make_options(seed, passes=True, op_by_op=False))


@parametrize_seeds(24, 240)
def test_all_option_combinations_match_numpy(seed):
    check_model(seed, random_program(seed)[0], None, make_options(seed))


@parametrize_seeds(12, 200)
def test_fetched_intermediate_variables_match_numpy(seed):
    program, names = random_program(1000 + seed)
    check_model(seed, program, random.Random(seed).sample(names, 2), make_options(seed, passes=True, op_by_op=False))


@parametrize_seeds(24, 400)
def test_two_op_ranges_with_state_in_root_scope_match_numpy(seed):
    program, names = random_program(2000 + seed)
    rng = random.Random(seed)
    options = make_options(seed, op_by_op=seed % 8 == 7)
    keep, split_index = [rng.choice(names)], rng.randrange(len(program.blocks[0].ops) + 1)
    root, reference_program = oarlock.Scope(), program.copy()
    with add_program_to_errors(program, split_index, keep, options), oarlock.Executor(**options) as executor:
        prepared = executor.prepare(program, root, keep=keep)
        for run_index in range(3):
            feeds = random_feeds(3 * seed + run_index)
            expected = evaluate(reference_program, feeds)
            reference_program.weights[STATE] = expected[STATE]
            with root.child() as scope:
                results = executor.run_prepared(prepared, scope, feeds, end=split_index, local_scope=False)
                results |= executor.run_prepared(prepared, scope, feeds, start=split_index, local_scope=False)
                assert_agrees(results, expected, program.fetch_names)
                remaining_names = names if options["gc_threshold"] < 0 else keep
                assert_agrees({name: scope[name] for name in remaining_names}, expected, remaining_names)
                if options["gc_threshold"] >= 0:
                    assert set(scope) == {*keep, *program.fetch_names}
            assert_agrees({STATE: root[STATE]}, expected, [STATE])


def test_generator_covers_loops_branches_and_in_place_ops():
    programs = [random_program(seed)[0] for seed in range(40)]
    ops = [op for program in programs for op in program.walk()]
    assert sum(op.type == "while" for op in ops) > 20
    assert sum("else_block" in op.attrs for op in ops) > 10
    assert sum(op.output_names == op.input_names[:1] for op in ops) > 100
    assert any(block.parent for program in programs for block in program.blocks), "no program has a nested block"
