"""Generate seeded weights for a program that has none, and make a copy that also fetches intermediate tensors.

The files are read with Paddle's own schema, or as plain JSON, so that a bug in Oarlock's readers cannot affect them.
"""

import copy
import json
import math
import os
import struct
from pathlib import Path

import numpy as np
from paddle.base.proto import framework_pb2 as proto

PROBE_COUNT = 24
PROBED_OPS = {"conv2d", "depthwise_conv2d", "conv2d_transpose", "matmul", "matmul_v2", "mul", "rnn", "sequence_pool"}
FLOAT32, DENSE = proto.VarType.FP32, 7
DTYPES = {FLOAT32: "float32", proto.VarType.INT32: "int32", proto.VarType.INT64: "int64"}
PIR_SLOTS = {"batch_norm": ["X", "Mean", "Variance", "Scale", "Bias"], "layer_norm": ["X", "Scale", "Bias"]}


def write_seeded_models(output_directory, model_directory, gain):
    """Write three models: `whole`; `probed`, which also fetches intermediate tensors; and `reference`.

    `reference` is `probed` with fused convs expanded, for Paddle to run. `gain` is the variance of a conv's output
    divided by that of its input. Returns the feeds as {name: (dtype, shape, lod_level)} and `whole`'s output count.
    """
    [path] = [path for pattern in ("*.pdmodel", "__model__", "*.json") for path in Path(model_directory).glob(pattern)]
    program = (PirProgram if path.suffix == ".json" else LegacyProgram)(path.read_bytes())
    params_path = output_directory / "params"
    write_weights(params_path, program.get_weights(), find_variable_roles(program.list_ops()), gain)

    def save_model(name):
        (output_directory / name).mkdir()
        (output_directory / name / f"inference{program.suffix}").write_bytes(program.serialise())
        os.link(params_path, output_directory / name / "inference.pdiparams")

    save_model("whole")
    original_output_count = program.count_outputs()
    candidates = program.list_probe_candidates()
    probe_indexes = np.unique(np.linspace(0, len(candidates) - 1, PROBE_COUNT).round().astype(int))
    for column, index in enumerate(probe_indexes.tolist(), original_output_count):
        program.add_fetch(candidates[index], column)
    save_model("probed")
    program.unfuse_convs()
    save_model("reference")
    return program.get_feeds(), original_output_count


def find_variable_roles(ops):
    """{variable: (op type, slot) of a reader}, from (type, {slot: names}, first output) of each op."""
    roles = {name: (op_type, slot) for op_type, slots, _ in ops for slot, names in slots.items() for name in names}
    norm_scales = {output: slots["Scale"][0] for op_type, slots, output in ops if op_type == "batch_norm"}
    produced = {output for op_type, _, output in ops if op_type != "reshape"}
    for op_type, slots, _ in ops:
        terms = [name for names in slots.values() for name in names]
        if op_type in ("add", "elementwise_add") and produced.issuperset(terms):
            roles |= {norm_scales[term]: ("residual", "Scale") for term in terms if term in norm_scales}
    return roles


def sample_weight(rng, shape, gain, op_type, slot):
    """Values that keep activations near unit magnitude at any network depth."""
    if slot == "InScale":  # the range of a fake-quantised activation
        return rng.uniform(4, 6, shape)
    if op_type == "residual":  # with a scale of 1, each residual block would double the variance
        return rng.uniform(0.3, 0.5, shape)
    if slot in ("Scale", "Variance") or (op_type in ("multiply", "elementwise_mul") and math.prod(shape) < 8):
        return rng.uniform(0.8, 1.2, shape)
    if op_type in ("multiply", "elementwise_mul") or (op_type in ("matmul", "matmul_v2") and len(shape) == 1):
        return rng.uniform(2, 8, shape)  # a detector's strides and distances, which must be positive
    if len(shape) < 2:
        return rng.normal(0, 0.2, shape)
    if op_type.startswith("lookup_table"):
        return rng.standard_normal(shape, "float32") * 0.3
    fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
    return rng.standard_normal(shape, "float32") * math.sqrt((gain if len(shape) > 2 else 1) / fan_in)


def write_weights(path, weights, roles, gain):
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for name in sorted(weights):
            key, shape = weights[name]
            header = proto.VarType.TensorDesc(data_type=FLOAT32, dims=shape).SerializeToString()
            # The 16 zero bytes are two version fields and the LoD level count.
            file.write(bytes(16) + struct.pack("<i", len(header)) + header)
            file.write(np.asarray(sample_weight(rng, shape, gain, *roles.get(key, ("", ""))), "float32").tobytes())


class LegacyProgram:
    suffix = ".pdmodel"

    def __init__(self, data):
        self.desc = proto.ProgramDesc.FromString(data)
        self.main = self.desc.blocks[0]
        self.vars = {var.name: var for block in self.desc.blocks for var in block.vars if var.type.type == DENSE}

    def serialise(self):
        return self.desc.SerializeToString()

    def list_ops(self):
        return [
            (op.type, self._map_slots(op.inputs), self._get_output_name(op))
            for block in self.desc.blocks
            for op in block.ops
            if op.type != "while"
        ]

    def get_weights(self):
        return {name: (name, self._get_declaration(name)[1]) for name, var in self.vars.items() if var.persistable}

    def get_feeds(self):
        names = [self._get_output_name(op) for op in self.main.ops if op.type == "feed"]
        return {name: self._get_declaration(name) for name in names}

    def count_outputs(self):
        return sum(op.type == "fetch" for op in self.main.ops)

    def list_probe_candidates(self):
        written = [self._get_output_name(op) for op in self.main.ops]
        return [
            name
            for op, name in zip(self.main.ops, written, strict=True)
            if op.type in PROBED_OPS and written.count(name) == 1
        ]

    def add_fetch(self, name, column):
        self.main.ops.append(self._make_op("fetch", {"X": name}, "fetch", col=column))

    def unfuse_convs(self):
        """Paddle's plain conv ignores the bias and activation fused by its oneDNN passes, so emit them as ops."""
        ops = copy.deepcopy(list(self.main.ops))
        del self.main.ops[:]
        for op in ops:
            unfused_ops = []
            if op.type == "conv2d":
                out = self._get_output_name(op)
                for slot in op.inputs:
                    if slot.parameter == "Bias" and slot.arguments:
                        unfused_ops.append(
                            self._make_op("elementwise_add", {"X": out, "Y": slot.arguments.pop()}, out, axis=1)
                        )
                for attr in op.attrs:
                    if attr.name == "fuse_activation" and attr.s:
                        unfused_ops.append(self._make_op(attr.s, {"X": out}, out))
                        attr.s = ""
            for attr in op.attrs:
                if attr.name == "use_mkldnn":
                    attr.b = False
            self.main.ops.extend([op, *unfused_ops])

    def _get_declaration(self, name):
        declared = self.vars[name].type.lod_tensor
        return DTYPES[declared.tensor.data_type], list(declared.tensor.dims), declared.lod_level

    def _get_output_name(self, op):
        slots = self._map_slots(op.outputs)
        return next((slots[slot][0] for slot in ("Out", "Output", "Y") if slots.get(slot)), None)

    @staticmethod
    def _map_slots(slots):
        return {slot.parameter: list(slot.arguments) for slot in slots}

    @staticmethod
    def _make_op(op_type, inputs, output, **int_attributes):
        return proto.OpDesc(
            type=op_type,
            inputs=[{"parameter": slot, "arguments": [name]} for slot, name in inputs.items()],
            outputs=[{"parameter": "Out", "arguments": [output]}],
            attrs=[{"name": name, "type": proto.INT, "i": value} for name, value in int_attributes.items()],
        )


class PirProgram:
    suffix = ".json"

    def __init__(self, data):
        self.ids = []
        self.document = json.loads(data, object_hook=self._record_id)
        self.main = self.document["program"]["regions"][0]["blocks"][0]["ops"]

    def serialise(self):
        return json.dumps(self.document, separators=(",", ":")).encode()

    def list_ops(self):
        descriptions = []
        for op in self.main:
            if op["#"] != "p" and op["O"]:
                op_type = op["#"][2:].rstrip("_")
                slots = PIR_SLOTS.get(op_type, range(len(op["I"])))
                operands = {slot: [operand["%"]] for slot, operand in zip(slots, op["I"], strict=False)}
                descriptions.append((op_type, operands, op["O"][0]["%"]))
        return descriptions

    def get_weights(self):
        return {op["A"][3]: (op["O"]["%"], op["O"]["TT"]["D"][1]) for op in self._find_ops("p")}

    def get_feeds(self):
        feeds = [{attr["N"]: attr["AT"].get("D") for attr in op["A"]} for op in self._find_ops("1.data")]
        return {feed["name"]: (feed["dtype"], feed["shape"], 0) for feed in feeds}

    def count_outputs(self):
        return len(self._find_ops("1.fetch"))

    def list_probe_candidates(self):
        return [op["O"][0] for op in self.main if op["#"][2:] in PROBED_OPS]

    def add_fetch(self, value, column):
        op = copy.deepcopy(self._find_ops("1.fetch")[0])
        for attr in op["A"]:
            attr["AT"]["D"] = {"name": f"inner_{value['%']}", "col": column}.get(attr["N"], attr["AT"].get("D"))
        op["I"] = [{"%": value["%"]}]
        op["O"] = [{"%": max(self.ids) + 1 + column, "TT": value["TT"]}]
        self.main.append(op)

    def unfuse_convs(self):
        """PIR files are saved before fusion, so they have no fused convs."""

    def _find_ops(self, name):
        return [op for op in self.main if op["#"] == name]

    def _record_id(self, node):
        self.ids += [node["%"]] if "%" in node else []
        return node
