"""Behaviour that all passes share, including user-registered ones."""

import logging

import pytest

import oarlock
from oarlock.passes import Chain, Declined, Op, pass_names, registry, rewrite
from oarlock_client.errors import ModelLoadError
from tests.passes.harness import OptimisedModel, conv, op

CONV_RELU = [conv(), op("relu", "c", "y")]
SIGMOID_GATE = [op("sigmoid", "x", "s"), op("elementwise_mul", {"X": "x", "Y": "s"}, "y", axis=-1)]
PASS_NAME = "my_silu_pass"


@pytest.fixture(autouse=True)
def _unregister_custom_pass():
    yield
    registry.PASSES.pop(PASS_NAME, None)


def register_silu_pass(**options):
    @rewrite(PASS_NAME, Chain("sigmoid", "elementwise_mul"), **options)
    def fuse_silu(graph, sigmoid, product):
        if sigmoid.input("X") not in product.input_names:
            return Declined("the sigmoid's input is not the other factor")
        return Op("swish", {"X": sigmoid.inputs["X"]}, product.outputs)


def test_every_pass_can_be_disabled():
    for name in pass_names():
        reports = OptimisedModel([op("relu", "x", "y")], engine="onnxruntime", disabled_passes=[name]).reports
        assert list(reports) == [other for other in pass_names() if other != name]


def test_only_placement_runs_with_passes_disabled():
    result = OptimisedModel(CONV_RELU, passes=False)
    assert (result.op_types, list(result.reports)) == (["conv2d", "relu"], ["mkldnn_placement_pass"])


def test_report_has_rewrite_count_duration_and_removed_ops():
    report = OptimisedModel(CONV_RELU).reports["conv_relu_mkldnn_fuse_pass"]
    assert (report.rewrites, report.declined, report.removed) == (1, {}, ["relu(y)"])
    assert report.seconds > 0


@pytest.mark.parametrize(("level", "line_count"), [(logging.INFO, 1), (logging.WARNING, 0)])
def test_pass_with_rewrites_logs_one_line_at_info_level(caplog, level, line_count):
    with caplog.at_level(level, "oarlock"):
        OptimisedModel(CONV_RELU)
    assert caplog.text.count("conv_relu_mkldnn_fuse_pass made 1 rewrites") == line_count
    assert "fc_fuse_pass" not in caplog.text


def test_passes_run_at_load_and_not_per_request():
    calls = []
    rewrite(PASS_NAME, Chain("relu"))(lambda graph, relu: calls.append(relu))
    result = OptimisedModel(CONV_RELU)
    result.model.run(result.feeds)
    assert len(calls) == 1


def test_source_program_is_not_modified():
    program = OptimisedModel(CONV_RELU).program
    assert [(source_op.type, source_op.attrs) for source_op in program.blocks[0].ops[1:3]] == [
        ("conv2d", {}),
        ("relu", {}),
    ]


def test_custom_pass_runs_before_built_in_fusion():
    register_silu_pass()
    ops = [conv(), op("sigmoid", "c", "s"), op("elementwise_mul", {"X": "c", "Y": "s"}, "y", axis=-1)]
    result = OptimisedModel(ops)
    assert (result.op_types, result.reports[PASS_NAME].rewrites) == (["conv2d"], 1)
    assert "sigmoid" in OptimisedModel(ops, disabled_passes=[PASS_NAME]).op_types
    assert OptimisedModel(ops, passes=[PASS_NAME]).op_types == ["conv2d", "swish"]


def test_custom_pass_gets_precondition_checks():
    register_silu_pass(versions={"elementwise_mul": 1})
    assert OptimisedModel(SIGMOID_GATE, versions={"elementwise_mul": 1}).op_types == ["swish"]
    assert "sigmoid is at version 1" in OptimisedModel(SIGMOID_GATE, versions={"sigmoid": 1}).join_decline_reasons(
        PASS_NAME
    )
    assert "s is fetched" in OptimisedModel(SIGMOID_GATE, outputs="ys").join_decline_reasons(PASS_NAME)


def test_custom_decline_reason_is_reported_with_op_labels():
    register_silu_pass()
    result = OptimisedModel([op("tanh", "x", "t"), op("sigmoid", "t", "s"), SIGMOID_GATE[1]])
    assert result.reports[PASS_NAME].declined == {
        "sigmoid(s) + elementwise_mul(y)": "the sigmoid's input is not the other factor"
    }


def test_failing_pass_is_named_in_error():
    rewrite(PASS_NAME, Chain("relu"))(lambda graph, relu: relu.attrs["absent"])
    with pytest.raises(ModelLoadError, match=f"{PASS_NAME} failed: 'absent'"):
        OptimisedModel(CONV_RELU)


def test_non_converging_rule_stops_at_iteration_limit():
    rewrite(PASS_NAME, Chain("relu"))(lambda graph, relu: relu.copy())
    assert OptimisedModel(CONV_RELU).reports[PASS_NAME].rewrites == 100


def test_op_missing_from_version_map_is_at_version_0():
    assert oarlock.Program(op_versions={"conv2d": 1}).get_op_version("relu") == 0
