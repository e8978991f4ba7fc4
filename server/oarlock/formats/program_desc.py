"""The protobuf program file of Paddle 1.x (`__model__`) and 2.x (`.pdmodel`)."""

from collections.abc import Iterable

from google.protobuf.message import DecodeError

from oarlock.formats import program_file_pb2 as pb
from oarlock.formats.attributes import DECODERS, AttrType, encode_attribute
from oarlock.program import DTYPE_BY_CODE, Block, Op, Program, Var, VarKind, code_of
from oarlock_client.errors import ModelLoadError

_KIND_BY_CODE = {
    7: VarKind.TENSOR,
    8: VarKind.SELECTED_ROWS,
    9: VarKind.FEED_LIST,
    10: VarKind.FETCH_LIST,
    13: VarKind.TENSOR_ARRAY,
    17: VarKind.OTHER,
}
_CODE_BY_KIND = {kind: code for code, kind in _KIND_BY_CODE.items()}
# These kinds have another record format, so the records after one in a combined file could not be located.
_UNSUPPORTED_WEIGHT_KINDS = {
    25: "string",
    26: "string list",
    27: "vocabulary",
    30: "sparse tensor",
    31: "sparse tensor",
}
_DEBUG_ATTRIBUTES = frozenset({"op_callstack", "op_device", "op_namescope", "op_role", "op_role_var"})
_EMPTY_VARIABLE_NAME = "@EMPTY@"


def decode_program(content: bytes) -> Program:
    try:
        proto = pb.ProgramFile.FromString(content)
    except DecodeError as error:
        raise ModelLoadError("the file is truncated, corrupt or not a Paddle program") from error
    if not proto.blocks:
        raise ModelLoadError("the program has no blocks" if content else "the file is empty")
    program = Program([_decode_block(block) for block in proto.blocks])
    program.op_versions = {entry.op_type: entry.revision.value for entry in proto.op_versions.entries}
    return program


def _decode_block(proto: pb.Block) -> Block:
    parent = proto.parent if proto.index else None
    variables = {var.name: var for var in map(_decode_var, proto.variables)}
    return Block(proto.index, parent, variables, [_decode_op(op) for op in proto.ops])


def _decode_var(proto: pb.Variable) -> Var:
    name, var_type = proto.name, proto.type
    kind = _KIND_BY_CODE.get(var_type.kind, VarKind.OTHER)
    if proto.persistable and var_type.kind in _UNSUPPORTED_WEIGHT_KINDS:
        raise ModelLoadError(f"weight {name!r} is a {_UNSUPPORTED_WEIGHT_KINDS[var_type.kind]}, which is not supported")
    if kind is VarKind.SELECTED_ROWS:
        tensor, lod_level = var_type.selected_rows, 0
    else:
        sequences = var_type.tensor_array if kind is VarKind.TENSOR_ARRAY else var_type.tensor
        tensor, lod_level = sequences.tensor, sequences.lod_level
    if not tensor.HasField("dtype"):
        return Var(name, None, None, lod_level, proto.persistable, kind)
    shape = None if tensor.unranked else tuple(tensor.dims[:])
    return Var(name, DTYPE_BY_CODE.get(tensor.dtype), shape, lod_level, proto.persistable, kind)


def _decode_op(proto: pb.Op) -> Op:
    op = Op(proto.type, _decode_slots(proto.inputs), _decode_slots(proto.outputs))
    for attr in proto.attributes:
        name = attr.name
        if name in _DEBUG_ATTRIBUTES:
            continue
        if decode := DECODERS.get(attr.type):
            op.attrs[name] = decode(attr)
        elif attr.type == AttrType.VAR:
            op.inputs[name] = [attr.variable]
        elif attr.type != AttrType.VARS:
            raise ModelLoadError(f"attribute {name!r} of {op.label} has the unknown type {attr.type}")
        elif attr.variables:
            op.inputs[name] = attr.variables[:]
    return op


def _decode_slots(slot_protos: Iterable[pb.Op.Slot]) -> dict[str, list[str]]:
    slots = {}
    for slot in slot_protos:
        if names := [name for name in slot.variables[:] if name != _EMPTY_VARIABLE_NAME]:
            slots[slot.name] = names
    return slots


def encode_program(program: Program) -> bytes:
    proto = pb.ProgramFile(writer_version=pb.ProgramFile.Number(value=0))
    for block in program.blocks:
        proto.blocks.add(
            index=block.index,
            parent=-1 if block.parent is None else block.parent,
            variables=map(_encode_var, block.vars.values()),
            ops=map(_encode_op, block.ops),
        )
    for op_type, version in program.op_versions.items():
        proto.op_versions.entries.add(op_type=op_type).revision.value = version
    return proto.SerializeToString()


def _encode_var(var: Var) -> pb.Variable:
    proto = pb.Variable(name=var.name, type=pb.VariableType(kind=_CODE_BY_KIND[var.kind]), persistable=var.persistable)
    if var.dtype is None:
        return proto
    # ProgramDesc cannot express an unknown rank, so this sets the extra field `unranked`, which Paddle ignores.
    tensor = pb.TensorType(dtype=code_of(var.dtype), dims=var.shape, unranked=var.shape is None or None)
    if var.kind is VarKind.SELECTED_ROWS:
        proto.type.selected_rows.CopyFrom(tensor)
    else:
        sequences = proto.type.tensor_array if var.kind is VarKind.TENSOR_ARRAY else proto.type.tensor
        sequences.CopyFrom(pb.VariableType.Sequences(tensor=tensor, lod_level=var.lod_level))
    return proto


def _encode_op(op: Op) -> pb.Op:
    proto = pb.Op(
        type=op.type,
        inputs=[pb.Op.Slot(name=slot, variables=names) for slot, names in op.inputs.items()],
        outputs=[pb.Op.Slot(name=slot, variables=names) for slot, names in op.outputs.items()],
    )
    for name, value in op.attrs.items():
        try:
            proto.attributes.append(encode_attribute(name, value))
        except (TypeError, ValueError) as error:
            raise ModelLoadError(f"attribute {name!r} of {op.label} cannot be saved: {error}") from error
    return proto
