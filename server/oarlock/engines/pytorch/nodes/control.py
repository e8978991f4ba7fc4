"""Branches and loops inside a graph. Their last operands are the outer values in `captured_keys`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from oarlock.engines.pytorch.nodes.registry import translates
from oarlock.engines.pytorch.program import TorchProgram


@translates("If", host_operands=[0], synchronises=True)
def run_branch(
    condition: Tensor,
    *captured: Any,
    then_branch: TorchProgram,
    else_branch: TorchProgram,
    captured_keys: Sequence[str],
) -> list[Tensor]:
    body, values = then_branch if condition.item() else else_branch, dict(zip(captured_keys, captured, strict=True))
    return body.run(values[key] for key in body.inputs)


@translates("Loop", host_operands=[0, 1], synchronises=True)
def run_loop(
    max_iteration_count: Tensor, condition: Tensor, *operands: Any, body: TorchProgram, captured_keys: Sequence[str]
) -> list[Tensor]:
    carried_count = len(operands) - len(captured_keys)
    carried, captured = operands[:carried_count], operands[carried_count:]
    scanned = []
    for iteration in range(int(max_iteration_count)):
        if not condition.item():
            break
        condition, *results = body.run([torch.tensor(iteration, device="cpu"), condition.cpu(), *carried, *captured])
        carried = tuple(results[:carried_count])
        scanned.append(results[carried_count:])
    if not scanned and len(body.outputs) > 1 + carried_count:
        raise ValueError("the shapes of a loop's stacked outputs are unknown without an iteration")
    return [*carried, *map(torch.stack, zip(*scanned, strict=True))]
