"""Compares an autotuned variant's first output with the fallback variant's.

An engine's optimiser can be wrong for one shape only, without an error. Such a variant must never serve.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.compiler.lowering import LoweredRegion
from oarlock.engines import Engine
from oarlock.program import Array, DeviceTensor
from oarlock.runtime.interpreter import RunState
from oarlock.runtime.variant import Variant

log = logging.getLogger("oarlock.runtime")

# Far above the effect of another summation order, and far below that of a wrong axis or operand.
_RELATIVE_TOLERANCE, _TOLERANCE_OF_MAXIMUM = 1e-2, 1e-3
_MAX_INTEGER_MISMATCH_SHARE = 0.02  # near ties can change an argmax
_ROUNDING_NODE_TYPES = ("QuantizeLinear", "Round")


def needs_validation(lowered: LoweredRegion, engine: Engine) -> bool:
    """Where a graph rounds its values, one flipped rounding propagates, and correct variants disagree."""
    graph = lowered.graph
    rounds = graph.bfloat16_values or any(node.op_type in _ROUNDING_NODE_TYPES for node in graph.model.graph.node)
    return not engine.is_reference and not rounds


class OutputValidator:
    """The verdict on one compiled graph, shared by every variant that uses it."""

    def __init__(self, fallback: Variant, label: str) -> None:
        self.fallback, self._label = fallback, label
        self.is_valid: bool | None = None

    def validate_variant(self, candidate: Variant, values: Sequence[Any], expected: Sequence[Any]) -> None:
        engine = candidate.config.engine
        pairs = zip(candidate.compute_outputs(values), expected, strict=True)
        self.is_valid = all(are_outputs_close(_read_array(a, engine), _read_array(b, engine)) for a, b in pairs)
        if not self.is_valid:
            log.warning(
                "a variant of %s (%s) disagrees with the fallback variant on shapes %s, and is not used",
                self._label,
                candidate.config,
                [list(value.shape) for value in values],
            )


class ValidatedVariant(Variant):
    """Serves the fallback variant's outputs until `variant` has matched them once."""

    def __init__(self, variant: Variant, validator: OutputValidator) -> None:
        self.config, self._variant, self._validator = variant.config, variant, validator

    def compute_outputs(self, values: Sequence[Any]) -> list[Any]:
        return self.run(values, RunState())

    def run(self, values: Sequence[Any], state: RunState) -> list[Any]:
        validator = self._validator
        if validator.is_valid:
            return self._variant.run(values, state)
        expected = validator.fallback.run(values, state)
        if validator.is_valid is None:
            validator.validate_variant(self._variant, values, expected)
        return expected


def are_outputs_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind == "f":
        maximum = np.abs(expected).max(initial=0, where=np.isfinite(expected))
        with np.errstate(invalid="ignore", over="ignore"):
            tolerance = _RELATIVE_TOLERANCE * np.abs(expected) + _TOLERANCE_OF_MAXIMUM * maximum
            is_wrong = np.abs(actual - expected) > tolerance
        return not is_wrong.any() and not (np.isnan(actual) & np.isfinite(expected)).any()
    max_mismatch_count = max(_MAX_INTEGER_MISMATCH_SHARE * expected.size, expected.size > 8)
    return bool(np.count_nonzero(actual != expected) <= max_mismatch_count)


def _read_array(value: Any, engine: Engine) -> Array:
    return engine.copy_to_host(value) if type(value) is DeviceTensor else np.asarray(value)
