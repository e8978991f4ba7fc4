"""Runs a small program with and without the passes, and compares the outputs."""

import numpy as np

import oarlock
from tests.support.answers import assert_same_answers
from tests.support.models import noise
from tests.support.tiny_models import build

IMAGE = noise((2, 4, 5, 6)) * 3


def op(op_type, inputs, output, slot="Out", **attrs):
    return op_type, inputs if isinstance(inputs, dict) else {"X": inputs}, {slot: output}, attrs


def conv(source="x", output="c", op_type="conv2d", weight="w", **attrs):
    return op(op_type, {"Input": source, "Filter": weight}, output, "Output", **attrs)


class OptimisedModel:
    """A model whose outputs have been checked against the same program run op by op without passes."""

    def __init__(self, ops, weights=(), outputs=("y",), feeds=None, versions=(), engine="onednn", **options):
        self.feeds = feeds or {"x": IMAGE}
        inputs = {name: (value.dtype, [-1, *value.shape[1:]]) for name, value in self.feeds.items()}
        weights = {"w": noise((4, 4, 3, 3), 1) / 3, **dict(weights)}
        self.program = build(inputs, ops, dict.fromkeys(outputs, ("float32", None)), weights)
        self.program.op_versions = dict(versions)
        self.model = oarlock.Model(self.program, engine=engine, threads=1, warm_up=False, **options)
        reference = oarlock.Model(self.program, engine="onnxruntime", passes=False, op_by_op=True, warm_up=False)
        self.outputs = self.model.run(self.feeds)
        assert_same_answers(self.outputs, reference.run(self.feeds))
        assert all(np.isfinite(result).any() for result in self.outputs.values())
        self.ops = list(self.model.context.program.walk())
        self.op_types = [program_op.type for program_op in self.ops]
        self.reports = {report.name: report for report in self.model.pass_reports}

    def join_decline_reasons(self, pass_name):
        return " | ".join(self.reports[pass_name].declined.values())
