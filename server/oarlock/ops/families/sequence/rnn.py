"""The `rnn` op of Paddle 2 and 3: stacked layers over a dense [steps, batch, features] input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.sequence.cells import get_static_size


class _RnnMode(NamedTuple):
    op_type: str
    gate_order: tuple[int, ...]  # Paddle's index of each ONNX gate
    activation: str | None = None


_MODES = {
    "LSTM": _RnnMode("LSTM", (0, 3, 1, 2)),
    "GRU": _RnnMode("GRU", (1, 0, 2)),
    "RNN_TANH": _RnnMode("RNN", (0,), "Tanh"),
    "RNN_RELU": _RnnMode("RNN", (0,), "Relu"),
}


def reorder_gates(g: Builder, x: Value, order: Sequence[int], size: int) -> Value:
    """`x` with its blocks of `size` rows permuted by `order`."""
    return g.Gather(x, np.arange(max(order) * size + size).reshape(-1, size)[list(order)].ravel())


def require_float32(x: Value) -> None:
    if x.dtype != np.float32:
        raise Unsupported(f"Input must be float32, the only dtype of the engines' recurrent nodes, got {x.dtype}")


@lowers("rnn", outputs=["Out", "State"], ignores=["dropout_prob", "seed", "input_size", "hidden_size"], lod=None)
def rnn(
    g: Builder,
    input: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None = None,
    *,
    mode: str = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
) -> tuple[Value, list[Value]]:
    """`weight_list` has the input and hidden weights of each layer and direction, followed by their biases."""
    require_float32(input)
    op_type, gate_order, activation = _MODES[mode]
    direction_count, size = 1 + is_bidirec, get_static_size(weight_list[1], 1)
    if len(weight_list) != 4 * direction_count * num_layers:
        raise Unsupported(f"WeightList must have {4 * direction_count * num_layers} tensors, got {len(weight_list)}")
    parameters = [g.unsqueeze(reorder_gates(g, weight, gate_order, size), 0) for weight in weight_list]
    weights, biases = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
    lengths = None
    if sequence_length is not None:
        lengths = g.cast(g.flatten(g.check_range(sequence_length, 0, g.dim(input, 0) + 1, "sequence length")), np.int32)
    attrs: dict[str, Any] = {"hidden_size": size, "direction": "bidirectional" if is_bidirec else "forward"}
    attrs |= (
        {"linear_before_reset": 1}
        if op_type == "GRU"
        else {"activations": activation and [activation] * direction_count}
    )

    x, final_states = input, []
    for first_cell in range(0, direction_count * num_layers, direction_count):
        cells = range(2 * first_cell, 2 * (first_cell + direction_count), 2)
        w, r = (g.Concat(*(weights[cell + part] for cell in cells), axis=0) for part in (0, 1))
        b = g.Concat(*(g.Concat(*biases[cell : cell + 2], axis=1) for cell in cells), axis=0)
        initial = [g.slice(state, 0, first_cell, first_cell + direction_count) for state in pre_state]
        y, *layer_states = g.node(op_type, x, w, r, b, lengths, *initial, output_count=1 + len(initial), **attrs)
        x = g.reshape(g.transpose(y, [0, 2, 1, 3]), [0, 0, direction_count * size], copy_zeros=True)
        final_states.append(layer_states)
    states = [g.Concat(*parts, axis=0) for parts in zip(*final_states, strict=True)]
    if lengths is not None:  # ONNX returns a zero state for an empty sequence
        is_nonempty = g.unsqueeze(lengths > 0, 1)
        states = [
            g.Where(is_nonempty, state, initial_state) for state, initial_state in zip(states, pre_state, strict=True)
        ]
    return x, states
