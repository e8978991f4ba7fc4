"""One time step of Paddle 1.x's recurrent cells, and the single-step ops."""

from collections.abc import Sequence
from typing import Any

from oarlock.ops import Builder, Unsupported, Value, lowers

_ACTIVATIONS = {"identity": "Identity", "": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}
_ACTIVATION_BY_CODE = ("identity", "sigmoid", "tanh", "relu")


def apply_activation(g: Builder, name: str, x: Value) -> Value:
    return g.node(_get_onnx_activation(name), x)[0]


def make_activation_attrs(names: Sequence[str]) -> dict[str, Any]:
    """The activation attributes of ONNX's recurrent nodes, which express the identity as Affine (1 * x + 0)."""
    functions = [_get_onnx_activation(name).replace("Identity", "Affine") for name in names]
    affine_count = functions.count("Affine")
    return {
        "activations": functions,
        "activation_alpha": [1] * affine_count or None,
        "activation_beta": [0] * affine_count or None,
    }


def _get_onnx_activation(activation: str) -> str:
    if activation not in _ACTIVATIONS:
        raise Unsupported(f"activation must be one of {list(_ACTIVATION_BY_CODE)}, got {activation!r}")
    return _ACTIVATIONS[activation]


def split_gates(g: Builder, x: Value, gate_count: int) -> list[Value]:
    return g.node("Split", x, output_count=gate_count, axis=-1, num_outputs=gate_count)


def get_static_size(weight: Value, axis: int) -> int:
    if (size := weight.shape[axis]) is None:
        raise Unsupported(f"axis {axis} of the weight must have a static size, got {weight.type}")
    return size


def split_gru_weights(g: Builder, weight: Value) -> tuple[Value, Value]:
    """The [size, 3 * size] weight stores two matrices consecutively: that of the gates, then that of the candidate."""
    size, flat = get_static_size(weight, 0), g.flatten(weight)
    gates, candidate = g.slice(flat, 0, 0, 2 * size * size), g.slice(flat, 0, 2 * size * size)
    return g.reshape(gates, [size, 2 * size]), g.reshape(candidate, [size, size])


def compute_gru_step(
    g: Builder, x: Value, hidden: Value, weights: tuple[Value, Value], activations: Sequence[str], origin_mode: bool
) -> tuple[Value, Value, Value]:
    """Returns the activated gates, the reset state and the next state. `activations` is (gate, candidate)."""
    size = get_static_size(weights[1], 0)
    gates = apply_activation(g, activations[0], g.slice(x, 1, 0, 2 * size) + g.MatMul(hidden, weights[0]))
    update, reset = split_gates(g, gates, 2)
    reset_hidden = reset * hidden
    candidate = apply_activation(g, activations[1], g.slice(x, 1, 2 * size) + g.MatMul(reset_hidden, weights[1]))
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    return g.Concat(gates, candidate, axis=1), reset_hidden, start + update * (end - start)


def compute_lstm_step(
    g: Builder, gates: Value, cell: Value, peepholes: Value | None, activations: Sequence[str], cell_clip: float
) -> tuple[Value, Value]:
    """Returns the next hidden state and cell state. `activations` is (gate, candidate, cell)."""
    candidate, input_gate, forget_gate, output_gate = split_gates(g, gates, 4)
    peephole_weights = [] if peepholes is None else split_gates(g, peepholes, 3)
    if peephole_weights:
        input_gate, forget_gate = input_gate + peephole_weights[0] * cell, forget_gate + peephole_weights[1] * cell
    gated_candidate = apply_activation(g, activations[0], input_gate) * apply_activation(g, activations[1], candidate)
    cell = gated_candidate + apply_activation(g, activations[0], forget_gate) * cell
    if cell_clip > 0:
        cell = g.Clip(cell, -cell_clip, cell_clip)
    output_gate = output_gate + peephole_weights[2] * cell if peephole_weights else output_gate
    return apply_activation(g, activations[0], output_gate) * apply_activation(g, activations[2], cell), cell


@lowers("gru_unit", outputs=["Gate", "ResetHiddenPrev", "Hidden"])
def gru_unit(
    g: Builder,
    input: Value,
    hidden_prev: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    activations = _ACTIVATION_BY_CODE[gate_activation], _ACTIVATION_BY_CODE[activation]
    x = input if bias is None else input + bias
    return compute_gru_step(g, x, hidden_prev, split_gru_weights(g, weight), activations, origin_mode)


@lowers("lstm_unit", outputs=["C", "H"])
def lstm_unit(g: Builder, x: Value, c_prev: Value, *, forget_bias: float = 0.0) -> tuple[Value, Value]:
    input_gate, forget_gate, output_gate, candidate = split_gates(g, x, 4)
    cell = g.Sigmoid(forget_gate + forget_bias) * c_prev + g.Sigmoid(input_gate) * g.Tanh(candidate)
    return cell, g.Sigmoid(output_gate) * g.Tanh(cell)
