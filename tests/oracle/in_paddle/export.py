"""Save a case as an inference model, once with static and once with dynamic dimensions, and run the saved model."""

import contextlib
import importlib.util
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import paddle
from paddle.base import core

IS_PIR = int(paddle.__version__.split(".")[0]) >= 3
PLACE = paddle.CPUPlace()
IMPORTS_SOURCE = "import numpy as np\nimport paddle\nfrom paddle import nn\nimport paddle.nn.functional as F\n"

# Paddle requires some static dimensions, usually the channels. The first predicate that exports and runs is used.
DYNAMIC_AXES = [
    lambda axis, rank: True,
    lambda axis, rank: axis != 1,
    lambda axis, rank: axis == 0 or axis != rank - 1,
    lambda axis, rank: axis == 0,
]


def export(output_directory, case, inputs, run):
    """Returns {"static" or "dynamic": (feed names, [(array, lod) of each output])}. With `run` false, no outputs."""

    def save_and_run(declaration, shapes):
        prefix = output_directory / declaration / "inference"
        shutil.rmtree(prefix.parent, ignore_errors=True)
        prefix.parent.mkdir()
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            SAVERS[case["kind"]](str(prefix), case, inputs, shapes, run)
        return run_saved_model(str(prefix), inputs, run)

    tried_shapes = [declare_shapes(inputs, lambda axis, rank: False)]
    results = {"static": save_and_run("static", tried_shapes[0])}
    for is_dynamic in DYNAMIC_AXES:
        shapes = declare_shapes(inputs, is_dynamic)
        if shapes not in tried_shapes:
            tried_shapes.append(shapes)
            with contextlib.suppress(Exception):
                dynamic_result = save_and_run("dynamic", shapes)
                # Where Paddle's Python code does arithmetic on a dimension of -1, it exports a different computation.
                if [data.shape for data, _ in dynamic_result[1]] == [data.shape for data, _ in results["static"][1]]:
                    return results | {"dynamic": dynamic_result}
    return results


def declare_shapes(inputs, is_dynamic):
    return {
        name: [
            -1 if axis not in value["fixed"] and is_dynamic(axis, value["data"].ndim) else size
            for axis, size in enumerate(value["data"].shape)
        ]
        for name, value in inputs.items()
        if not value["is_weight"]
    }


@contextlib.contextmanager
def static_graph():
    paddle.enable_static()
    try:
        with (
            paddle.static.scope_guard(core.Scope()),
            paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()),
        ):
            yield paddle.static.Executor(PLACE)
    finally:
        paddle.disable_static()


def run_saved_model(prefix, inputs, run):
    if not run:
        return [name for name, value in inputs.items() if not value["is_weight"]], []
    with static_graph() as executor:
        program, feed_names, fetches = paddle.static.load_inference_model(prefix, executor)
        return feed_names, execute_program(executor, program, {name: inputs[name] for name in feed_names}, fetches)


def execute_program(executor, program, feeds, fetches):
    tensor_type = core.DenseTensor if IS_PIR else core.LoDTensor
    feed = {name: fill_tensor(tensor_type(), value) for name, value in feeds.items()}
    outputs = executor.run(program, feed=feed, fetch_list=fetches, return_numpy=False, use_program_cache=False)
    return [(convert_to_numpy(tensor), tensor.lod()) for tensor in outputs]


def fill_tensor(tensor, value):
    tensor.set(value["data"], PLACE)
    if value["lod"]:
        tensor.set_lod(value["lod"])
    return tensor


def convert_to_numpy(tensor):
    if not tensor._is_initialized() and 0 not in tensor.shape():
        raise ValueError("Paddle did not write an output; list its slot in `unfetched`")
    return np.array(tensor)


def create_variables(inputs, shapes):
    variables = {}
    for name, value in inputs.items():
        dtype, shape = value["data"].dtype.name, list(value["data"].shape)
        if not value["is_weight"]:
            variables[name] = paddle.static.data(name, shapes[name], dtype, lod_level=len(value["lod"]))
        elif IS_PIR:
            zeros = paddle.nn.initializer.Constant(0)
            variables[name] = paddle.create_parameter(shape, dtype, attr=paddle.ParamAttr(name, initializer=zeros))
        else:
            block = paddle.static.default_main_program().global_block()
            variables[name] = block.create_var(name=name, shape=shape, dtype=dtype, persistable=True)
    return variables


def initialise_weights(executor, inputs):
    startup = paddle.static.default_startup_program()
    if startup.global_block().ops:
        executor.run(startup)
    for name, value in inputs.items():
        if value["is_weight"]:
            fill_tensor(paddle.static.global_scope().var(name).get_tensor(), value)


def flatten_tensors(outputs):
    if isinstance(outputs, list | tuple):
        return [tensor for item in outputs for tensor in flatten_tensors(item)]
    return [] if outputs is None else [outputs]


def op(op_type, inputs, outputs=("Out",), unfetched=(), /, **attrs):
    """Append one legacy op without its Python wrapper, and return its outputs: one variable, or a list of them."""
    block = paddle.static.default_main_program().current_block()
    input_variables = flatten_tensors(list(inputs.values()))
    default_dtype = input_variables[0].dtype if input_variables else "float32"
    dtype = next((var.dtype for var in input_variables if paddle.is_floating_point(var)), default_dtype)

    def create_outputs(slots):
        counts = slots if isinstance(slots, dict) else dict.fromkeys(slots, 1)
        name = paddle.utils.unique_name.generate
        return {
            slot: [block.create_var(name=name(f"{op_type}.{slot}"), dtype=dtype) for _ in range(count)]
            for slot, count in counts.items()
        }

    fetched_outputs = create_outputs(outputs)
    block.append_op(type=op_type, inputs=inputs, outputs=fetched_outputs | create_outputs(unfetched), attrs=attrs)
    results = flatten_tensors(list(fetched_outputs.values()))
    return results[0] if len(results) == 1 else results


def save_raw(prefix, case, inputs, shapes, run):
    with static_graph() as executor:
        variables = create_variables(inputs, shapes)
        slots = {slot: [variables[name] for name in names] for slot, names in case["slots"].items()}
        fetches = flatten_tensors(op(case["type"], slots, case["outputs"], case["unfetched"], **case["attrs"]))
        initialise_weights(executor, inputs)
        program = paddle.static.default_main_program()
        if run:
            # Many legacy ops rely on their Python wrapper to declare an output's dtype and LoD level.
            results = execute_program(executor, program, {name: inputs[name] for name in shapes}, fetches)
            for var, (data, lod) in zip(fetches, results, strict=True):
                var.desc.set_dtype(paddle.base.framework.convert_np_dtype_to_dtype_(data.dtype))
                var.desc.set_lod_level(len(lod))
        if len(shapes) < len(inputs):
            params = paddle.static.io._serialize_persistables(program, executor)
            Path(f"{prefix}.pdiparams").write_bytes(params)
        paddle.static.io.prepend_feed_ops(program, list(shapes))
        paddle.static.io.append_fetch_ops(program, [var.name for var in fetches])
        program.desc._set_version()
        core.save_op_version_info(program.desc)
        Path(f"{prefix}.pdmodel").write_bytes(program.desc.serialize_to_string())


def save_static(prefix, case, inputs, shapes, run):
    namespace = {"op": op}
    exec(f"{IMPORTS_SOURCE}def build_graph({', '.join(inputs)}):\n{textwrap.indent(case['body'], '    ')}", namespace)
    with static_graph() as executor:
        variables = create_variables(inputs, shapes)
        fetches = flatten_tensors(namespace["build_graph"](**variables))
        initialise_weights(executor, inputs)
        feeds = [variables[name] for name in shapes]
        paddle.static.save_inference_model(prefix, feeds, fetches, executor, skip_prune_program=False)


def save_traced(prefix, case, inputs, shapes, run):
    # to_static reads a function's source, so the source has to be in a file.
    attribute_names = [*case["layers"], *(name for name in inputs if name not in shapes)]
    body = "".join(f"{name} = self._{name}\n" for name in attribute_names) + case["body"]
    source = Path(prefix).parents[1] / "case.py"
    arguments = ", ".join(["self", *shapes])
    source.write_text(
        f"{IMPORTS_SOURCE}class Case(nn.Layer):\n    def forward({arguments}):\n{textwrap.indent(body, ' ' * 8)}\n"
    )
    spec = importlib.util.spec_from_file_location(f"case_{len(sys.modules)}", source)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    network = module.Case()
    for name, constructor in case["layers"].items():
        setattr(network, f"_{name}", randomise_constant_parameters(eval(constructor, vars(module))))
    for name, value in inputs.items():
        if value["is_weight"]:
            parameter = paddle.base.framework.EagerParamBase.from_tensor(paddle.to_tensor(value["data"]))
            setattr(network, f"_{name}", parameter)
    network.eval()
    specs = [paddle.static.InputSpec(shape, inputs[name]["data"].dtype.name, name) for name, shape in shapes.items()]
    paddle.jit.save(paddle.jit.to_static(network, input_spec=specs, full_graph=True), prefix)


def randomise_constant_parameters(layer):
    """Biases are initialised to 0 and scales to 1, which would hide an op that ignores them."""
    rng = np.random.default_rng(0)
    for parameter in layer.parameters():
        value = parameter.numpy()
        if value.dtype.kind == "f" and value.size and value.min() == value.max():
            parameter.set_value((value + rng.uniform(-0.2, 0.2, value.shape)).astype(value.dtype))
    return layer


SAVERS = {"raw": save_raw, "static": save_static, "traced": save_traced}
