"""Public models match Paddle when split in two, by op range or at an intermediate variable."""

import random

import pytest

import oarlock
from oarlock.compiler.analysis.weight_taint import find_weight_variables
from tests.support.data import reference, shared
from tests.support.models import COMPLETE, assert_same_result

FAST_MODELS = {"fluid_lac_seg", "mtcnn_onet", "pir_ifelse"}
pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in FAST_MODELS)) for name in COMPLETE]
)


def test_two_op_ranges_match_reference(name):
    feeds, expected = reference(name)
    program = oarlock.read_program(shared("models", name))
    op_count = len(program.blocks[0].ops)
    with oarlock.Executor(engine="onnxruntime") as executor:
        prepared = executor.prepare(program)
        for split_index in random.Random(name).sample(range(op_count), 3):
            scope = oarlock.Scope()
            results = executor.run_prepared(prepared, scope, feeds, end=split_index, local_scope=False)
            results |= executor.run_prepared(prepared, scope, feeds, start=split_index)
            assert_same_result(name, feeds, {output: results[output] for output in expected}, expected)


def test_fetching_and_feeding_an_intermediate_variable_matches_reference(name):
    feeds, expected = reference(name)
    with oarlock.load(shared("models", name), "onnxruntime", warm_up=False) as model:
        read_names = {
            variable for op in model.program.blocks[0].ops if op.type != "fetch" for variable in op.input_names
        }
        written_names = [
            variable for op in model.program.blocks[0].ops if not op.bodies for variable in op.output_names
        ]
        intermediate_names = sorted(
            read_names.intersection(written_names) - find_weight_variables(model.program) - feeds.keys()
        )
        for variable in random.Random(name).sample(intermediate_names, min(len(intermediate_names), 2)):
            assert_same_result(name, feeds, model.run(feeds | model.run(feeds, [variable])), expected)
