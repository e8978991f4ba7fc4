import pytest

from oarlock.formats import program_file_pb2 as pb
from oarlock.formats import read_program
from oarlock.formats.attributes import AttrType
from oarlock.formats.program_desc import encode_program
from oarlock.formats.validation import MAX_NESTING
from oarlock.program import BlockRef
from oarlock_client.errors import ModelLoadError
from tests.formats.samples import make_legacy_program

FEED_INDEX, RELU_INDEX, BRANCH_INDEX, FETCH_INDEX = 0, 3, 5, 6


@pytest.fixture
def program_proto():
    return pb.ProgramFile.FromString(encode_program(make_legacy_program()))


@pytest.fixture
def read_bytes(tmp_path):
    def read_bytes(content):
        (tmp_path / "model.pdmodel").write_bytes(content)
        return read_program(tmp_path, weights=False)

    return read_bytes


def test_empty_slots_and_debug_attributes_are_dropped_and_var_attributes_become_inputs(program_proto, read_bytes):
    relu = program_proto.blocks[0].ops[RELU_INDEX]
    relu.inputs.add(name="Unused")
    relu.outputs.add(name="Mask", variables=["@EMPTY@"])
    relu.attributes.add(name="op_callstack", type=AttrType.STRINGS, texts=["模型".encode("gbk")])
    relu.attributes.add(name="axis", type=AttrType.VAR, variable="go")
    relu.attributes.add(name="shape", type=AttrType.VARS, variables=["x", "go"])
    op = read_bytes(program_proto.SerializeToString()).blocks[0].ops[RELU_INDEX]
    assert (op.inputs, op.outputs, op.attrs) == (
        {"X": ["sum"], "axis": ["go"], "shape": ["x", "go"]},
        {"Out": ["y"]},
        {},
    )


def test_unknown_attribute_type_is_rejected(program_proto, read_bytes):
    program_proto.blocks[0].ops[RELU_INDEX].attributes.add(name="novel", type=18)
    with pytest.raises(ModelLoadError, match=r"model.pdmodel: attribute 'novel' of relu\(y\) has the unknown type 18"):
        read_bytes(program_proto.SerializeToString())


def test_truncation_at_any_offset_names_program_file(read_bytes):
    program = make_legacy_program()
    program.op_versions.clear()
    content = encode_program(program)
    for size in range(len(content) - 4):  # the last four bytes are the writer's version, which old files lack
        with pytest.raises(ModelLoadError, match=r"model.pdmodel: "):
            read_bytes(content[:size])


def exceed_max_nesting(program):
    for _ in range(MAX_NESTING):
        program.add_block(len(program.blocks) - 1)


def get_ops(program):
    return program.blocks[0].ops


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda program: setattr(program.blocks[1], "index", 4), "block 1 has the index 4"),
        (lambda program: setattr(program.blocks[1], "parent", 9), "does not exist"),
        (lambda program: setattr(program.blocks[1], "parent", 1), "its own ancestor"),
        (exceed_max_nesting, f"more than {MAX_NESTING} blocks deep"),
        (lambda program: get_ops(program)[BRANCH_INDEX].attrs.update(sub_block=BlockRef(0)), "not a child"),
        (lambda program: get_ops(program)[BRANCH_INDEX].attrs.update(sub_block=BlockRef(7)), "not a child"),
        (lambda program: program.blocks[1].ops.append(get_ops(program)[BRANCH_INDEX]), "not a child"),
        (lambda program: get_ops(program).append(get_ops(program)[BRANCH_INDEX]), "already the body"),
        (lambda program: get_ops(program)[FEED_INDEX].outputs.clear(), "has 0 variables"),
        (lambda program: get_ops(program)[FEED_INDEX].attrs.update(col="0"), "col='0'"),
        (lambda program: get_ops(program).append(get_ops(program)[FETCH_INDEX]), "duplicate col=0"),
        (lambda program: program.blocks[0].vars.pop("x"), "'x' is not declared"),
        (lambda program: program.blocks[1].ops.append(get_ops(program)[FETCH_INDEX]), "outside the main block"),
    ],
)
def test_malformed_program_is_rejected(read_bytes, corrupt, message):
    program = make_legacy_program()
    corrupt(program)
    with pytest.raises(ModelLoadError, match=f"model.pdmodel: .*{message}"):
        read_bytes(encode_program(program))
