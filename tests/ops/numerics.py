"""Inputs and comparisons that the tests of numerical ops share."""

import numpy as np

from tests.support.answers import assert_same_answers

SPECIAL_FLOATS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.5], "float32")
LARGE_INTEGERS = np.array([2**62 + 1, -(2**53) - 3, 2**32 + 7, 2**31 + 5, -7, 3])


def make_elementwise_check(rtol):
    """A check with a per-element relative tolerance. The default comparison scales it by the largest element."""

    def check_outputs(actual_outputs, expected_outputs):
        assert_same_answers(actual_outputs, expected_outputs)
        for index, (actual, expected) in enumerate(zip(actual_outputs, expected_outputs, strict=True)):
            np.testing.assert_allclose(actual, expected, rtol=rtol, err_msg=f"output {index}")

    return check_outputs


def format_calls(module, names, arguments="x"):
    """Source code that calls each function in `names` with the same `arguments`."""
    return ", ".join(f"{module}.{name}({arguments})" for name in names.split())
