"""Translates an ONNX graph into a TorchProgram, and decides which of its nodes run on the host.

Shape arithmetic runs on the host, so that launching a kernel never waits for the device. Nodes whose operands are all
constant are evaluated here, once.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper

from oarlock.engines.base import CompileOptions, EngineError
from oarlock.engines.pytorch.backend import Backend, SharedWeight
from oarlock.engines.pytorch.indexes import Indexes
from oarlock.engines.pytorch.nodes import NODE_RULES, NodeRule
from oarlock.engines.pytorch.program import ERROR_FLAGS, Instruction, TorchProgram, add_lifetimes
from oarlock.engines.pytorch.tensors import TORCH_ERRORS, copy_to_tensor, view_as_array
from oarlock.program import Array
from oarlock.program.onnx_graph import OnnxGraph

_MAX_HOST_CONSTANT_SIZE = 64  # elements; a node that reads a larger constant is no shape arithmetic
_MAX_FOLDING_GROWTH = 1 << 20  # elements; a larger result is cheaper to compute than to keep
_TAKES_SCALAR = {"Add", "Sub", "Mul"}  # not Div, which would multiply by the scalar's reciprocal


class GraphTranslator:
    """`program` takes the list of error flags, and then the graph's inputs."""

    def __init__(self, graph: OnnxGraph, options: CompileOptions, backend: Backend) -> None:
        self._backend, self._float_shapes = backend, graph.float_shapes
        self._arrays: dict[str, Array] = {t.name: numpy_helper.to_array(t) for t in graph.model.graph.initializer}
        self._arrays |= graph.weights
        self._constants: dict[str, Any] = {"": None}
        self.host_names = set(options.host_inputs)
        self.weights: list[SharedWeight] = []
        self.owned_bytes = 0  # of the device constants that no earlier graph had
        self.uses_host_data = bool(options.host_inputs)  # a replay of its kernels alone could then be wrong
        inputs = (ERROR_FLAGS, *graph.inputs)
        self.program = self._translate_block(graph.model.graph, inputs, options.host_outputs)
        self._arrays.clear()

    def _translate_block(
        self, block: onnx.GraphProto, inputs: Sequence[str], host_outputs: Collection[str]
    ) -> TorchProgram:
        """What the block reads from an enclosing one is appended to its inputs."""
        instructions: list[Instruction] = []
        needed_on_host = _find_host_operands(block.node, host_outputs)
        for node in block.node:
            if node.op_type not in NODE_RULES:
                raise EngineError(f"{node.name}: the torch engine has no {node.op_type} node")
            self._translate_node(node, NODE_RULES[node.op_type], needed_on_host, instructions)
        outputs = tuple(
            self._get_host_key(name) if name in host_outputs else self._get_device_key(name, instructions)
            for name in (output.name for output in block.output)
        )
        instructions, free_keys = add_lifetimes(instructions, outputs)
        constants = {key: self._constants[key] for key in free_keys & self._constants.keys()}
        captured = sorted(free_keys - constants.keys() - set(inputs))
        return TorchProgram(constants, (*inputs, *captured), tuple(instructions), outputs)

    def _translate_node(
        self, node: onnx.NodeProto, rule: NodeRule, needed_on_host: set[str], instructions: list[Instruction]
    ) -> None:
        attrs = {attribute.name: _read_attribute(attribute) for attribute in node.attribute}
        bodies = {name: value for name, value in attrs.items() if isinstance(value, onnx.GraphProto)}
        if (
            not bodies
            and all(name in self._arrays for name in node.input if name)
            and self._fold_node(node, rule, attrs)
        ):
            return
        is_on_host = rule.reads_only_shape or (
            not bodies
            and all(map(self._is_on_host, filter(None, node.input)))
            and (not rule.may_grow or not needed_on_host.isdisjoint(node.output))
        )
        inputs = [
            self._get_operand_key(node, rule, index, is_on_host, instructions) for index in range(len(node.input))
        ]
        if is_on_host:
            self.host_names.update(node.output)
        self.uses_host_data |= rule.synchronises and not is_on_host
        if bodies:
            attrs, captured = self._translate_bodies(node.op_type, bodies)
            inputs += captured
        function = rule.bind_attributes(attrs, "cpu" if is_on_host else self._backend.device, len(node.output))
        instructions.append(Instruction(function, tuple(inputs), tuple(node.output), node.op_type, node.name))

    def _translate_bodies(self, op_type: str, bodies: dict[str, onnx.GraphProto]) -> tuple[dict[str, Any], list[str]]:
        """The bodies as attributes, and the outer values that they read, which each takes after its own inputs."""
        programs, captured = {}, list[str]()
        for name, body in bodies.items():
            inputs = [value.name for value in body.input]
            self.host_names.update(inputs[:2])  # a loop's counter and condition
            programs[name] = self._translate_block(body, inputs, [body.output[0].name] if op_type == "Loop" else [])
            captured += programs[name].inputs[len(inputs) :]
        return {**programs, "captured_keys": tuple(captured)}, captured

    def _fold_node(self, node: onnx.NodeProto, rule: NodeRule, attrs: dict[str, Any]) -> bool:
        operands: list[Any] = [copy_to_tensor(self._arrays[name]) if name else None for name in node.input]
        max_size = sum(operand.numel() for operand in operands if operand is not None) + _MAX_FOLDING_GROWTH
        try:
            if rule.index_operand is not None:
                operands[rule.index_operand] = Indexes.from_host(operands[rule.index_operand], "cpu")
            result = rule.bind_attributes(attrs, "cpu", len(node.output))(*operands)
        except TORCH_ERRORS:
            return False  # the run reports it, if the node is ever reached
        results = result if isinstance(result, list | tuple) else [result]
        if sum(tensor.numel() for tensor in results) > max_size:
            return False
        self._arrays.update(zip(node.output, (view_as_array(tensor.contiguous()) for tensor in results), strict=False))
        return True

    def _is_on_host(self, name: str) -> bool:
        return name in self.host_names or (name in self._arrays and self._arrays[name].size <= _MAX_HOST_CONSTANT_SIZE)

    def _get_operand_key(
        self, node: onnx.NodeProto, rule: NodeRule, index: int, is_on_host: bool, instructions: list[Instruction]
    ) -> str:
        if not (name := node.input[index]):
            return ""
        if index == rule.index_operand:
            return self._get_indexes_key(name, is_on_host, instructions)
        if index in rule.host_operands:
            self.uses_host_data |= name not in self.host_names and name not in self._arrays
        if is_on_host or index in rule.host_operands:
            return self._get_host_key(name)
        if node.op_type in _TAKES_SCALAR and self._is_scalar_beside(name, node.input[1 - index]):
            self._constants[f"{name}:scalar"] = copy_to_tensor(self._arrays[name].reshape(()))
            return f"{name}:scalar"
        return self._get_device_key(name, instructions)

    def _is_scalar_beside(self, name: str, other: str) -> bool:
        """A CPU tensor without dimensions becomes a kernel argument, which is faster than broadcasting."""
        array, other_shape = self._arrays.get(name), self._float_shapes.get(other)
        if array is None or other_shape is None or other in self._arrays:
            return False
        return array.size == 1 and array.ndim <= len(other_shape)

    def _get_host_key(self, name: str) -> str:
        """A value that was computed on the device stays there. Its reader then waits for the stream."""
        if name in self._arrays and name not in self._constants:
            self._constants[name] = copy_to_tensor(self._arrays[name])
        return name

    def _get_device_key(self, name: str, instructions: list[Instruction]) -> str:
        if name in self._arrays:
            if (key := f"{name}:device") not in self._constants:
                weight, is_new = self._backend.get_weight(self._arrays[name])
                self._constants[key] = weight.tensor
                self.weights.append(weight)
                self.owned_bytes += is_new * weight.tensor.nbytes
            return key
        if name not in self.host_names:
            return name
        self.uses_host_data = True
        upload = functools.partial(torch.Tensor.to, device=self._backend.device, non_blocking=True)
        return _add_conversion(instructions, upload, (name,), "Upload")

    def _get_indexes_key(self, name: str, is_on_host: bool, instructions: list[Instruction]) -> str:
        device = torch.device("cpu") if is_on_host else self._backend.device
        if name in self._arrays:
            key = f"{name}:indexes on {device}"
            self._constants[key] = Indexes.from_host(copy_to_tensor(self._arrays[name]), device)
            return key
        if name not in self.host_names:
            return _add_conversion(instructions, Indexes, (name, ERROR_FLAGS), "Indexes")
        self.uses_host_data |= not is_on_host
        return _add_conversion(instructions, functools.partial(Indexes.from_host, device=device), (name,), "Indexes")


def _add_conversion(instructions: list[Instruction], function: Any, inputs: tuple[str, ...], op_type: str) -> str:
    key = f"{inputs[0]}:{len(instructions)}"
    instructions.append(Instruction(function, inputs, (key,), op_type))
    return key


def _find_host_operands(nodes: Sequence[onnx.NodeProto], host_outputs: Iterable[str]) -> set[str]:
    """The values from which sizes, axes and `host_outputs` are computed."""
    names = set(host_outputs)
    for node in reversed(nodes):
        if (rule := NODE_RULES.get(node.op_type)) and not rule.reads_only_shape:
            is_needed = not names.isdisjoint(node.output)
            names.update(name for index, name in enumerate(node.input) if is_needed or index in rule.host_operands)
    return names


def _read_attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    if attribute.type == attribute.TENSOR:
        return numpy_helper.to_array(value)
    return value.decode() if attribute.type == attribute.STRING else value
