"""Paddle 1.x's recurrent layers, which run over the sequences of a LoD.

`gru`, `lstm` and `lstmp` take an input that is already projected onto the gates; the fused ops project it themselves.
They lower to ONNX's GRU and LSTM nodes where possible, and otherwise to a Loop over the time steps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.sequence.cells import (
    apply_activation,
    compute_gru_step,
    compute_lstm_step,
    get_static_size,
    make_activation_attrs,
    split_gru_weights,
)
from oarlock.ops.families.sequence.padding import PaddedLayout, check_one_row_per_sequence, map_padded
from oarlock.ops.families.sequence.rnn import reorder_gates
from oarlock.ops.lowering.subgraphs import add_loop

_INT8_ONLY_ATTRIBUTES = ("use_seq", "Scale_data", "Shift_data", "Scale_weights")
_ONNX_LSTM_GATES = (1, 3, 2, 0)  # Paddle's gate order is candidate, input, forget, output
_ONNX_PEEPHOLES = (0, 2, 1)
States = Sequence[Value | None]


@lowers(
    "gru",
    "fusion_gru",
    outputs=["Hidden"],
    operands={"x": ["Input"], "weight_h": ["Weight"]},
    ignores=_INT8_ONLY_ATTRIBUTES,
)
def gru(
    g: Builder,
    x: Value,
    weight_h: Value,
    weight_x: Value | None = None,
    bias: Value | None = None,
    h0: Value | None = None,
    *,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> Value:
    size, weights, activations = (
        get_static_size(weight_h, 0),
        split_gru_weights(g, weight_h),
        (gate_activation, activation),
    )
    bias = g.full([3 * size], 0, x.dtype) if bias is None else g.flatten(bias)
    if x.dtype != np.float32 or not (origin_mode or gate_activation == "sigmoid"):

        def compute_step(gates: Value, hidden: Value) -> list[Value]:
            return [compute_gru_step(g, gates, hidden, weights, activations, origin_mode)[2]]

        return _add_step_loop(g, _project_input(g, x, weight_x, bias), [h0], [size], compute_step, 0, is_reverse)
    # ONNX's update gate weights the old state and Paddle's the new, and 1 - sigmoid(a) = sigmoid(-a).
    sign = np.repeat(np.array([1 if origin_mode else -1, 1, 1], np.float32), size)
    w, r = (
        g.transpose(matrix * sign, [1, 0])
        for matrix in (_get_weight_or_identity(g, weight_x, 3 * size), g.Concat(*weights, axis=1))
    )
    return _add_recurrent_node(g, "GRU", x, [w, r, bias * sign], [h0], None, activations, is_reverse)


@lowers("multi_gru", outputs=["Hidden"], ignores=[*_INT8_ONLY_ATTRIBUTES, "layers"])
def multi_gru(
    g: Builder,
    x: Value,
    weight_x: list[Value],
    weight_h: list[Value],
    bias: list[Value] | None = None,
    *,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> Value:
    """Stacked bidirectional layers. Each list has the forward and then the backward parameter of each layer."""

    def run_direction(source: Value, index: int) -> Value:
        return gru(
            *(g, source, weight_h[index], weight_x[index], bias[index] if bias else None),
            activation=activation,
            gate_activation=gate_activation,
            is_reverse=index % 2 == 1,
            origin_mode=origin_mode,
        )

    for index in range(0, len(weight_x), 2):
        x = g.Concat(run_direction(x, index), run_direction(x, index + 1), axis=1).with_lod(x.lod)
    return x


@lowers(
    "lstm",
    "fusion_lstm",
    "lstmp",
    outputs=["Hidden", "Projection", "Cell"],
    operands={"x": ["Input"], "weight_h": ["Weight"]},
    ignores=_INT8_ONLY_ATTRIBUTES,
)
def lstm(
    g: Builder,
    x: Value,
    weight_h: Value,
    bias: Value,
    weight_x: Value | None = None,
    proj_weight: Value | None = None,
    h0: Value | None = None,
    c0: Value | None = None,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    cell_activation: str = "tanh",
    proj_activation: str = "tanh",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
) -> tuple[Value, Value, Value]:
    size, activations = get_static_size(weight_h, 1) // 4, (gate_activation, candidate_activation, cell_activation)
    peepholes = g.slice(g.flatten(bias), 0, 4 * size, 7 * size) if use_peepholes else None
    bias = g.slice(g.flatten(bias), 0, 0, 4 * size)

    def compute_step(gates: Value, hidden: Value, cell: Value) -> list[Value]:
        hidden, cell = compute_lstm_step(g, gates + g.MatMul(hidden, weight_h), cell, peepholes, activations, cell_clip)
        if proj_weight is not None:
            # Paddle only tests whether `proj_activation` is the identity, and otherwise applies `cell_activation`.
            hidden = g.MatMul(hidden, proj_weight)
            hidden = hidden if proj_activation == "identity" else apply_activation(g, cell_activation, hidden)
        return [g.Clip(hidden, -proj_clip, proj_clip) if proj_clip > 0 else hidden, cell]

    def add_state_loop(state_index: int) -> Value:
        sizes = [get_static_size(weight_h, 0), size]
        return _add_step_loop(
            g, _project_input(g, x, weight_x, bias), [h0, c0], sizes, compute_step, state_index, is_reverse
        )

    if x.dtype != np.float32 or proj_weight is not None:
        hidden = add_state_loop(0)
    else:
        matrices = (
            g.transpose(matrix, [1, 0]) for matrix in (_get_weight_or_identity(g, weight_x, 4 * size), weight_h)
        )
        parameters = [reorder_gates(g, parameter, _ONNX_LSTM_GATES, size) for parameter in (*matrices, bias)]
        onnx_peepholes = (
            None if peepholes is None else g.unsqueeze(reorder_gates(g, peepholes, _ONNX_PEEPHOLES, size), 0)
        )
        hidden = _add_recurrent_node(g, "LSTM", x, parameters, [h0, c0], onnx_peepholes, activations, is_reverse)
    # ONNX's LSTM returns only the last cell state; this loop is pruned unless Cell is read.
    return hidden, hidden, add_state_loop(1)


def _get_weight_or_identity(g: Builder, weight: Value | None, size: int) -> Value:
    return g.EyeLike(g.full([size, size], 0, np.float32)) if weight is None else weight


def _project_input(g: Builder, x: Value, weight: Value | None, bias: Value) -> Value:
    return ((x if weight is None else g.MatMul(x, weight)) + bias).with_lod(x.lod)


def _add_recurrent_node(
    g: Builder,
    op_type: str,
    x: Value,
    parameters: Sequence[Value],
    initial_states: States,
    peepholes: Value | None,
    activations: Sequence[str],
    is_reverse: bool,
) -> Value:
    w, r, bias = (g.unsqueeze(parameter, 0) for parameter in parameters)
    size, biases = get_static_size(r, 2), g.Concat(bias, g.full(g.dims(bias), 0, bias.dtype), axis=1)
    attrs = make_activation_attrs(activations)
    attrs.update(hidden_size=size, direction="reverse" if is_reverse else "forward")
    check_one_row_per_sequence(g, x, initial_states)

    def run_padded(layout: PaddedLayout) -> Value:
        states = [None if state is None else g.unsqueeze(layout.select_sequences(state), 0) for state in initial_states]
        lengths = g.cast(layout.lengths, np.int32)
        return g.squeeze(
            g.node(op_type, g.Gather(x, layout.rows), w, r, biases, lengths, *states, peepholes, **attrs)[0], 1
        )

    return map_padded(g, x, size, run_padded)


def _add_step_loop(
    g: Builder,
    x: Value,
    initial_states: States,
    sizes: Sequence[int],
    compute_step: Callable[..., list[Value]],
    state_index: int,
    is_reverse: bool,
) -> Value:
    """State number `state_index` after each row, where `step(row, *states)` returns the next states."""
    check_one_row_per_sequence(g, x, initial_states)

    def run_padded(layout: PaddedLayout) -> Value:
        reversed_steps = layout.lengths - 1 - (layout.rows - layout.starts)  # each cell's distance from the end
        rows = layout.starts + reversed_steps if is_reverse else layout.rows
        states = [
            g.full([g.dim(layout.starts, 0), size], 0, x.dtype) if state is None else layout.select_sequences(state)
            for state, size in zip(initial_states, sizes, strict=True)
        ]

        def run_iteration(iteration: Value, *previous_states: Value) -> list[Value]:
            next_states = compute_step(g.Gather(x, g.Gather(rows, iteration)), *previous_states)
            return [*next_states, next_states[state_index]]

        padded = add_loop(g, layout.max_length, states, run_iteration)[-1]
        if is_reverse:
            return g.GatherElements(padded, g.Expand(g.unsqueeze(reversed_steps, 2), g.dims(padded)))
        return padded

    return map_padded(g, x, sizes[state_index], run_padded)
