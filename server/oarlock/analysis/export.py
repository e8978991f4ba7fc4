"""Exports a loaded model's optimised program, as a Program and as ONNX."""

from dataclasses import replace

import onnx
import onnx.compose
from onnx import helper, numpy_helper

from oarlock.program import Block, BlockRef, Program, Var
from oarlock.runtime import Model, with_feed_fetch
from oarlock.runtime.region_step import RegionStep
from oarlock_client.errors import InvalidArgumentError

_INDEX_RANGES_OUTPUT = "index_ranges"
_INTERNAL_PREFIX = "oarlock/"  # prevents collisions between the graph's names and the model's
_MAX_WEIGHT_BYTES = 2**31 - 2**24  # protobuf's limit, less an allowance for the graph


def export_program(model: Model) -> Program:
    """The program after the passes, without unused blocks, variables and weights."""
    source = model.context.program.copy()
    block_order = [0, *(index for op in source.walk() for index in op.bodies)]
    new_indexes = {old: new for new, old in enumerate(block_order)}
    used_names = {name for op in source.walk() for name in (*op.input_names, *op.output_names)}
    used_names.update(model.context.fetch_names)
    program = replace(source, blocks=[], weights={n: weight for n, weight in source.weights.items() if n in used_names})
    for block in (source.blocks[index] for index in block_order):
        for op in block.ops:
            op.attrs = {n: BlockRef(new_indexes[v.index]) if type(v) is BlockRef else v for n, v in op.attrs.items()}
        parent = None if block.parent is None else new_indexes[block.parent]
        program.blocks.append(
            Block(new_indexes[block.index], parent, {n: v for n, v in block.vars.items() if n in used_names}, block.ops)
        )
    main_block = program.blocks[0]
    for spec in (*model.outputs, *model.inputs):
        if spec.name not in program.weights:
            main_block.vars[spec.name] = Var(spec.name, spec.dtype, spec.shape, spec.lod_level, kind=spec.kind)
    return with_feed_fetch(program, [spec.name for spec in model.inputs], model.context.fetch_names)


def export_onnx(model: Model) -> onnx.ModelProto:
    """The model's one region, with embedded weights, and with Paddle's names for its inputs and outputs."""
    steps = model.context.steps
    if len(steps) != 1 or not isinstance(region := steps[0], RegionStep):
        detail = next((f"; {step.label} has no ONNX form" for step in steps if not isinstance(step, RegionStep)), "")
        raise InvalidArgumentError(f"ONNX export needs one region, but the model has {len(steps)} steps{detail}")
    lowered = region.compiler.lower_region()
    graph, sources = lowered.graph, [source for source in lowered.input_sources if isinstance(source, str)]
    if len(sources) < len(lowered.input_sources):
        raise InvalidArgumentError("the model reads the LoD of its inputs, which ONNX cannot represent")
    if written_weights := [name for name in sources if name not in model.context.feed_validator.names]:
        raise InvalidArgumentError(
            f"the model writes its weight {written_weights[0]!r} during a run, which ONNX cannot represent"
        )
    if passthrough_names := [
        name for name in model.context.fetch_names if name in sources or name not in region.outputs
    ]:
        raise InvalidArgumentError(
            f"the output {passthrough_names[0]!r} is also an input or a weight, which ONNX cannot represent"
        )
    if sum(array.nbytes for array in graph.weights.values()) > _MAX_WEIGHT_BYTES:
        raise InvalidArgumentError("the weights exceed the 2 GB limit of an ONNX file")

    onnx_model = onnx.compose.add_prefix(graph.model, _INTERNAL_PREFIX)
    onnx_model.producer_name = "oarlock"
    onnx_graph = onnx_model.graph
    onnx_graph.initializer.extend(
        numpy_helper.from_array(array, _INTERNAL_PREFIX + name) for name, array in graph.weights.items()
    )
    results = dict(zip([*region.outputs, _INDEX_RANGES_OUTPUT], onnx_graph.output, strict=False))
    nodes = [
        _make_identity(source, _INTERNAL_PREFIX + name) for source, name in zip(sources, graph.inputs, strict=True)
    ]
    nodes += [*onnx_graph.node, *(_make_identity(result.name, name) for name, result in results.items())]
    inputs = [
        helper.make_tensor_value_info(
            spec.name, helper.np_dtype_to_tensor_dtype(spec.dtype), [None if dim < 0 else dim for dim in spec.shape]
        )
        for spec in model.inputs
    ]
    names = [*model.context.fetch_names, *([_INDEX_RANGES_OUTPUT] if lowered.range_checks else [])]
    outputs = [helper.make_value_info(name, results[name].type) for name in names]
    onnx_model.graph.CopyFrom(helper.make_graph(nodes, "model", inputs, outputs, onnx_graph.initializer))
    return onnx_model


def _make_identity(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])
