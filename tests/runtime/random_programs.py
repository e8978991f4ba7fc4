"""Seeded random programs over a few reused names, and a NumPy interpreter that shares no code with the product.

Every float tensor is [batch, 3, 3, 3], so any op can read any name. Conditions come from fed flags and integer
counters, never from floats, so rounding cannot change the control flow.
"""

import random
from collections import ChainMap

import numpy as np

import oarlock
from oarlock.ops import kernel
from oarlock.program import BlockRef, Program

AXIS_SIZE = 3
SHAPE = (-1, AXIS_SIZE, AXIS_SIZE, AXIS_SIZE)
FLOAT32, FLOAT64, INT64 = 5, 6, 3
STATE = "state"  # a persistable that ops may write
FLAGS = ("flag0", "flag1")
SCALAR_CONDITION = {"is_scalar_condition": True}


@kernel("test_roll", types=lambda op, types: types[op.inputs["X"][0]])
def _roll(x: oarlock.program.Array) -> oarlock.program.Array:
    return np.roll(x, 1, axis=-1)


def random_program(seed):
    """Returns the program, with feed and fetch ops, and the float variables that are always assigned."""
    generator = _ProgramGenerator(seed)
    block = generator.program.blocks[0]
    names = generator.add_statements(block, ["x", "y"], generator.rng.randint(4, 12), depth=0)
    fetches = dict.fromkeys([generator.get_last_written(block, names), *generator.rng.sample(names, 2)])
    return oarlock.with_feed_fetch(generator.program, ["x", "y", *FLAGS, "iteration_count"], list(fetches)), names


def random_feeds(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 3), AXIS_SIZE, AXIS_SIZE, AXIS_SIZE)
    feeds = {name: rng.standard_normal(shape, "float32") for name in "xy"}
    return feeds | {name: rng.random(1) < 0.5 for name in FLAGS} | {"iteration_count": rng.integers(0, 4, 1)}


class _ProgramGenerator:
    def __init__(self, seed):
        self.rng, self.numpy_rng = random.Random(seed), np.random.default_rng(seed)
        self.program, self.variable_count = Program(), 0
        block = self.program.blocks[0]
        for name in ("x", "y", "a", "b", "c"):
            block.add_var(name, "float32", SHAPE)
        for name in FLAGS:
            block.add_var(name, "bool", [1])
        block.add_var("iteration_count", "int64", [1])
        self.program.add_weight(STATE, self.make_floats(1, AXIS_SIZE, AXIS_SIZE, AXIS_SIZE))

    def make_floats(self, *shape):
        return self.numpy_rng.uniform(-0.6, 0.6, shape).astype("float32")

    def add_variable(self, block, dtype="float32", shape=SHAPE):
        self.variable_count += 1
        return block.add_var(f"t{self.variable_count}", dtype, shape).name

    def choose_weight(self, *shape, offset=0.0):
        """Sometimes a weight that another op reads too, so that folding into it in place would corrupt that op."""
        existing_names = [n for n, w in self.program.weights.items() if w.shape == shape and n.startswith(f"w{offset}")]
        if existing_names and self.rng.random() < 0.3:
            return self.rng.choice(existing_names)
        name = f"w{offset}_{len(self.program.weights)}"
        return self.program.add_weight(name, self.make_floats(*shape) + np.float32(offset)).name

    def get_last_written(self, block, names):
        written = [name for op in self.program.walk(block.ops) for name in op.output_names if name in names]
        return written[-1] if written else names[0]

    def add_statements(self, block, names, statement_count, depth):
        """Add ops that read `names`. Returns `names` and the variables that are now always assigned."""
        names = list(names)
        for _ in range(statement_count):
            generators = (
                [self.add_chain] * 6
                + [self.add_state_ops, self.add_float64_ops]
                + [self.add_branch, self.add_loop] * (depth < 2)
            )
            self.rng.choice(generators)(block, names, depth)
        return names

    def choose_input(self, block, names):
        return self.get_last_written(block, names) if self.rng.random() < 0.5 else self.rng.choice(names)

    def emit_op(self, block, names, op_type, inputs, slot="Out", **attrs):
        """Write in place, over another variable, to a name from a small pool, or to a new one."""
        first = next(iter(inputs.values()))
        target_candidates = [
            first if first in names else self.add_variable(block),
            self.rng.choice(names),
            self.rng.choice("abc"),
        ]
        target = self.rng.choice(target_candidates) if self.rng.random() < 0.55 else self.add_variable(block)
        block.add_op(op_type, inputs, {slot: target}, **attrs)
        if target not in names:
            names.append(target)
        return target

    def add_chain(self, block, names, depth):
        """A sequence of ops that matches the passes' patterns."""
        steps = [
            self.add_conv,
            self.add_conv,
            self.add_linear,
            self.add_affine,
            self.add_copy,
            self.add_binary_op,
            self.add_host_op,
        ]
        value = self.rng.choice(steps)(block, names, self.choose_input(block, names))
        for step in (self.add_affine, self.add_copy, self.add_affine, self.add_activation):
            if self.rng.random() < 0.4:
                value = step(block, names, value)

    def add_conv(self, block, names, x):
        size = self.rng.choice([1, 3])
        inputs = {"Input": x, "Filter": self.choose_weight(AXIS_SIZE, AXIS_SIZE, size, size)}
        geometry = {"strides": [1, 1], "paddings": [size // 2] * 2, "dilations": [1, 1]}
        return self.emit_op(block, names, "conv2d", inputs, "Output", **geometry)

    def add_linear(self, block, names, x):
        y = self.emit_op(
            block,
            names,
            "matmul_v2",
            {"X": x, "Y": self.choose_weight(AXIS_SIZE, AXIS_SIZE)},
            trans_y=self.rng.random() < 0.3,
        )
        return self.emit_op(
            block, names, "elementwise_add", {"X": y, "Y": self.choose_weight(AXIS_SIZE)}, axis=self.rng.choice([-1, 1])
        )

    def add_affine(self, block, names, x):
        kind = self.rng.choice(["scale", "batch_norm", "elementwise_add", "elementwise_mul", "elementwise_sub"])
        if kind == "scale":
            return self.emit_op(block, names, kind, {"X": x}, scale=self.rng.choice([1.0, -0.5]), bias=0.25)
        if kind == "batch_norm":
            statistics = {slot: self.choose_weight(AXIS_SIZE) for slot in ("Scale", "Bias", "Mean")}
            inputs = {"X": x, **statistics, "Variance": self.choose_weight(AXIS_SIZE, offset=1.0)}
            return self.emit_op(block, names, kind, inputs, "Y", epsilon=1e-5, is_test=True)
        return self.emit_op(
            block, names, kind, {"X": x, "Y": self.add_constant(block)}, axis=self.rng.choice([1, 1, -1])
        )

    def add_constant(self, block):
        """A weight, or a value that can be folded, whose name may be reused for another value."""
        kind = self.rng.choice(["weight", "weight", "filled", "computed"])
        if kind == "weight":
            return self.choose_weight(AXIS_SIZE)
        is_name_reused = self.rng.random() < 0.5
        name = self.program.blocks[0].add_var("k", "float32", [AXIS_SIZE]).name if is_name_reused else None
        name = name or self.add_variable(block, shape=[AXIS_SIZE])
        if kind == "filled":
            block.add_op("fill_constant", {}, {"Out": name}, shape=[AXIS_SIZE], dtype=FLOAT32, value=self.rng.random())
        else:
            block.add_op("tanh", {"X": self.choose_weight(AXIS_SIZE)}, {"Out": name})
        return name

    def add_copy(self, block, names, x):
        op_type, attrs = self.rng.choice(
            [
                ("assign", {}),
                ("assign", {}),
                ("scale", {"scale": 1.0, "bias": 0.0}),
                ("cast", {"out_dtype": FLOAT32}),
                ("dropout", {"dropout_prob": 0.25, "is_test": True, "dropout_implementation": "downgrade_in_infer"}),
            ]
        )
        return self.emit_op(block, names, op_type, {"X": x}, **attrs)

    def add_activation(self, block, names, x):
        return self.emit_op(block, names, self.rng.choice(["relu", "tanh", "swish"]), {"X": x})

    def add_binary_op(self, block, names, x):
        op_type = self.rng.choice(["elementwise_add", "elementwise_sub"])
        return self.emit_op(block, names, op_type, {"X": x, "Y": self.rng.choice(names)}, axis=-1)

    def add_host_op(self, block, names, x):
        return self.emit_op(block, names, "test_roll", {"X": x})

    def add_float64_ops(self, block, names, depth):
        """float64, which only one of the engines supports."""
        value = self.add_variable(block, "float64")
        block.add_op("cast", {"X": self.choose_input(block, names)}, {"Out": value}, out_dtype=FLOAT64)
        block.add_op("scale", {"X": value}, {"Out": value}, scale=0.75, bias=0.0)
        self.emit_op(block, names, "cast", {"X": value}, out_dtype=FLOAT32)

    def add_state_ops(self, block, names, depth):
        if self.rng.random() < 0.5:
            block.add_op("scale", {"X": STATE}, {"Out": STATE}, scale=-0.5, bias=0.25)
        self.emit_op(block, names, "elementwise_add", {"X": self.choose_input(block, names), "Y": STATE}, axis=-1)

    def add_body(self, block, names, depth):
        """Sometimes the body declares a local variable that shadows one of the enclosing block."""
        body = self.program.add_block(block.index)
        if self.rng.random() < 0.3:
            shadow = body.add_var(self.rng.choice("abc"), "float32", SHAPE).name
            names = [name for name in names if name != shadow]
        return body, self.add_statements(body, names, self.rng.randint(1, 3), depth + 1)

    def add_branch(self, block, names, depth):
        """One body, or two that both set a new variable."""
        bodies = [self.add_body(block, names, depth) for _ in range(self.rng.randint(1, 2))]
        if len(bodies) == 2:
            names.append(self.add_variable(block))
            for body, body_names in bodies:
                body.add_op("assign", {"X": self.choose_input(body, body_names)}, {"Out": names[-1]})
        blocks = {
            slot: BlockRef(body.index) for slot, (body, _) in zip(("sub_block", "else_block"), bodies, strict=False)
        }
        block.add_op("conditional_block", {"Cond": self.rng.choice(FLAGS)}, {}, **blocks, **SCALAR_CONDITION)

    def add_loop(self, block, names, depth):
        counter, condition = self.add_variable(block, "int64", [1]), self.add_variable(block, "bool", [1])
        block.add_op("fill_constant", {}, {"Out": counter}, shape=[1], dtype=INT64, value=self.rng.choice([0.0, 1.0]))
        block.add_op("less_than", {"X": counter, "Y": "iteration_count"}, {"Out": condition})
        body, _ = self.add_body(block, names, depth)
        body.add_op("increment", {"X": counter}, {"Out": counter}, step=1.0)
        body.add_op("less_than", {"X": counter, "Y": "iteration_count"}, {"Out": condition})
        block.add_op("while", {"Condition": condition}, {}, sub_block=BlockRef(body.index))


def evaluate(program, feeds):
    """Every variable of block 0 after a run, in float32."""
    values = {name: np.asarray(value) for name, value in (program.weights | feeds).items()}
    _run_block(program, program.blocks[0], ChainMap(values))
    return {name: value.astype("float32") for name, value in values.items() if value is not None}


def _run_block(program, block, scopes):
    def run_body(reference):
        body = program.blocks[reference.index]
        _run_block(program, body, scopes.new_child(dict.fromkeys(body.vars)))

    for op in block.ops:
        if op.type == "while":
            while scopes[op.input("Condition")].item():
                run_body(op.attrs["sub_block"])
        elif op.type == "conditional_block":
            if selected_block := op.attrs.get("sub_block" if scopes[op.input("Cond")].item() else "else_block"):
                run_body(selected_block)
        elif op.type not in ("feed", "fetch"):
            (target,) = op.output_names
            operands = [scopes[name].astype("float64") for name in op.input_names]
            owning_scope = next((scope for scope in scopes.maps if target in scope), scopes.maps[-1])
            owning_scope[target] = _NUMPY_KERNELS[op.type](op.attrs, *operands)


def _align_operand(attrs, y):
    return y.reshape(AXIS_SIZE, 1, 1) if y.ndim == 1 and attrs["axis"] == 1 else y


def _compute_conv(attrs, x, w):
    pad = attrs["paddings"][0]
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3)), w)


def _compute_batch_norm(attrs, x, *statistics):
    scale, bias, mean, variance = (statistic.reshape(AXIS_SIZE, 1, 1) for statistic in statistics)
    return (x - mean) / np.sqrt(variance + attrs["epsilon"]) * scale + bias


_NUMPY_KERNELS = {
    "assign": lambda attrs, x: x,
    "batch_norm": _compute_batch_norm,
    "cast": lambda attrs, x: x,
    "conv2d": _compute_conv,
    "dropout": lambda attrs, x: x * (1 - attrs["dropout_prob"]),
    "elementwise_add": lambda attrs, x, y: x + _align_operand(attrs, y),
    "elementwise_mul": lambda attrs, x, y: x * _align_operand(attrs, y),
    "elementwise_sub": lambda attrs, x, y: x - _align_operand(attrs, y),
    "fill_constant": lambda attrs: np.full(attrs["shape"], attrs["value"]),
    "increment": lambda attrs, x: x + attrs["step"],
    "less_than": lambda attrs, x, y: x < y,
    "matmul_v2": lambda attrs, x, y: x @ (y.T if attrs["trans_y"] else y),
    "relu": lambda attrs, x: np.maximum(x, 0),
    "scale": lambda attrs, x: x * attrs["scale"] + attrs["bias"],
    "swish": lambda attrs, x: x * (1 + np.tanh(x / 2)) / 2,
    "tanh": lambda attrs, x: np.tanh(x),
    "test_roll": lambda attrs, x: np.roll(x, 1, axis=-1),
}


def format_program(program, block=None, indent=""):
    """The program as text, for failure messages."""
    lines = []
    for op in (block or program.blocks[0]).ops:
        lines.append(f"{indent}{' '.join(op.output_names)} = {op.type}({', '.join(op.input_names)})")
        for body in (program.blocks[index] for index in op.bodies):
            lines += [f"{indent}  locals: {' '.join(body.vars)}", format_program(program, body, indent + "    ")]
    return "\n".join(lines)
