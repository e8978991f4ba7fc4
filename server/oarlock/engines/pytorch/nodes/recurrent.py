"""LSTM, GRU and RNN nodes, unrolled over time. cuDNN's layers lack peepholes and a choice of activations."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import translates
from oarlock.program.graph_signature import NodeSignature

Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Activation] = {
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Relu": torch.relu,
    "Affine": lambda x: x,
}


class _Cell(NamedTuple):
    """The parameters of one direction."""

    weight: Tensor  # of the hidden state, as [hidden_size, gate_count * hidden_size]
    bias: Tensor
    activations: Sequence[Activation]
    peepholes: Tensor | None
    linear_before_reset: bool


def _step_rnn(cell: _Cell, projected: Tensor, hidden: Tensor) -> list[Tensor]:
    return [cell.activations[0](torch.addmm(projected + cell.bias, hidden, cell.weight))]


def _step_gru(cell: _Cell, projected: Tensor, hidden: Tensor) -> list[Tensor]:
    gate, candidate_activation = cell.activations
    split = 2 * hidden.shape[1]
    gates = gate(projected[:, :split] + torch.addmm(cell.bias[:split], hidden, cell.weight[:, :split]))
    update, reset = gates.chunk(2, 1)
    if cell.linear_before_reset:
        recurrent = reset * torch.addmm(cell.bias[split:], hidden, cell.weight[:, split:])
    else:
        recurrent = torch.addmm(cell.bias[split:], reset * hidden, cell.weight[:, split:])
    return [torch.lerp(candidate_activation(projected[:, split:] + recurrent), hidden, update)]


def _step_lstm(cell: _Cell, projected: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    gate, candidate_activation, output_activation = cell.activations
    input_gate, output_gate, forget_gate, candidate = torch.addmm(projected + cell.bias, hidden, cell.weight).chunk(
        4, 1
    )
    if cell.peepholes is not None:
        input_peephole, output_peephole, forget_peephole = cell.peepholes.chunk(3)
        input_gate, forget_gate = input_gate + input_peephole * memory, forget_gate + forget_peephole * memory
    memory = torch.addcmul(gate(forget_gate) * memory, gate(input_gate), candidate_activation(candidate))
    if cell.peepholes is not None:
        output_gate = output_gate + output_peephole * memory
    return [gate(output_gate) * output_activation(memory), memory]


def _has_known_activations(node: NodeSignature) -> bool:
    """Affine is supported only as the identity."""
    is_identity = set(node.attrs.get("activation_alpha", ())) <= {1} and not any(node.attrs.get("activation_beta", ()))
    return is_identity and _ACTIVATIONS.keys() >= set(node.attrs.get("activations", ()))


def _register_layer(op_type: str, step: Callable[..., list[Tensor]], default_activations: Sequence[str]) -> None:
    @translates(op_type, supports=_has_known_activations)
    def run_layer(
        x: Tensor,
        input_weights: Tensor,
        hidden_weights: Tensor,
        biases: Tensor | None = None,
        lengths: Tensor | None = None,
        initial_hidden: Tensor | None = None,
        initial_memory: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        hidden_size: int,
        direction: str = "forward",
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        linear_before_reset: int = 0,
    ) -> list[Tensor]:
        direction_count, gate_size = input_weights.shape[:2]
        biases = x.new_zeros(direction_count, 2 * gate_size) if biases is None else biases
        zeros = x.new_zeros(direction_count, x.shape[1], hidden_size)
        initial = [zeros if state is None else state for state in (initial_hidden, initial_memory)]
        initial = initial if op_type == "LSTM" else initial[:1]
        if any(state.shape != zeros.shape for state in initial) or (lengths is not None and len(lengths) != x.shape[1]):
            raise ValueError(f"the initial states and the lengths must have the input's batch size, {x.shape[1]}")
        functions = [_ACTIVATIONS[name] for name in activations or list(default_activations) * direction_count]
        results = []
        for index in range(direction_count):
            cell = _Cell(
                hidden_weights[index].T,
                biases[index, gate_size:],
                functions[index * len(default_activations) :][: len(default_activations)],
                None if peepholes is None else peepholes[index],
                bool(linear_before_reset),
            )
            projected = torch.nn.functional.linear(x, input_weights[index], biases[index, :gate_size])
            states, is_reverse = [state[index] for state in initial], direction == "reverse" or index == 1
            results.append(_unroll(functools.partial(step, cell), projected, states, lengths, is_reverse))
        outputs, *final_states = zip(*results, strict=True)
        return [torch.stack(outputs, 1), *map(torch.stack, final_states)]


def _unroll(
    step: Callable[..., list[Tensor]], projected: Tensor, states: list[Tensor], lengths: Tensor | None, is_reverse: bool
) -> list[Tensor]:
    """The hidden state at each time, then the final states. Past a sequence's length, its output is 0."""
    times = range(len(projected))
    is_active = (
        None if lengths is None else (torch.arange(len(times), device=lengths.device)[:, None] < lengths)[..., None]
    )
    outputs = {}
    for time in reversed(times) if is_reverse else times:
        new_states = step(projected[time], *states)
        if is_active is not None:
            new_states = [torch.where(is_active[time], new, old) for new, old in zip(new_states, states, strict=True)]
        states = new_states
        outputs[time] = states[0]
    stacked = torch.stack([outputs[time] for time in times]) if times else states[0].new_empty(0, *states[0].shape)
    return [stacked if is_active is None else torch.where(is_active, stacked, 0), *states]


_register_layer("RNN", _step_rnn, ["Tanh"])
_register_layer("GRU", _step_gru, ["Sigmoid", "Tanh"])
_register_layer("LSTM", _step_lstm, ["Sigmoid", "Tanh", "Tanh"])
