import random

import numpy as np
import pytest

from oarlock.formats import read_program, write_program, writer
from oarlock.program import DTYPE_BY_CODE, BlockRef, LoDTensor, Program, SelectedRows, VarKind
from oarlock_client.errors import ModelLoadError
from tests.formats.samples import assert_weights_equal, make_legacy_program, save_pir, summarise_program

DTYPES = list(DTYPE_BY_CODE.values())
ATTRIBUTE_VALUES = [
    [True, False],
    [0, -1, 2**31 - 1, 2**31, -(2**63), 2**53 + 1],
    [0.5, -0.0, 0.1, 1e-300, 1e300, float("inf"), float("nan")],
    ["", "NCHW", "模型\n"],
    [True, 3, 0.1, 1 + 2j],
]


def make_random_array(rng, shape):
    dtype = rng.choice(DTYPES)
    return np.frombuffer(rng.randbytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def make_random_program(rng):
    program = Program(op_versions={f"op{index}": rng.randrange(5) for index in range(rng.randrange(3))})
    main = program.blocks[0]
    for index in rng.sample(range(20), rng.randrange(5)):
        array = make_random_array(rng, [rng.randrange(4) for _ in range(rng.randrange(4))])
        program.add_weight(rng.choice(["w", "W_", "权重"]) + str(index), array.T if rng.random() < 0.3 else array)
    program.weights["text"] = text = LoDTensor(make_random_array(rng, [5, 2]), [[0, 2], [0, 1, 5]])
    main.add_var("text", text.dtype, text.shape, lod_level=2, persistable=True)
    program.weights["table"] = table = SelectedRows(np.array([7, 2**40]), 2**41, make_random_array(rng, [2, 3]))
    main.add_var("table", table.data.dtype, [2**41, 3], persistable=True, kind=VarKind.SELECTED_ROWS)
    main.add_var("untyped")
    main.add_var("scopes", kind=VarKind.OTHER)
    for index in range(12):
        block = rng.choice(program.blocks)
        kind = rng.choice([VarKind.TENSOR, VarKind.TENSOR_ARRAY])
        shape = rng.choice([None, [], [-1, 3]])
        block.add_var(f"v{index}", rng.choice(DTYPES), shape, lod_level=rng.randrange(3), kind=kind)
        attrs = {f"scalar{position}": rng.choice(values) for position, values in enumerate(ATTRIBUTE_VALUES)}
        attrs |= {
            f"list{position}": rng.choices(values, k=rng.randrange(3))
            for position, values in enumerate(ATTRIBUTE_VALUES)
        }
        for name in ["sub_block", "else_block"][: rng.randrange(3)]:
            attrs[name] = BlockRef(program.add_block(block.index).index)
        block.add_op(f"op{index}", {"X": "text", "shape": ["untyped", "text"]}, {"Out": f"v{index}"}, **attrs)
    return program


def summarise_weight(value):
    data = value if isinstance(value, np.ndarray) else value.data
    extras = [repr(getattr(value, name, None)) for name in ("lod", "rows", "height")]
    return type(value), data.dtype, data.shape, data.tobytes(), extras


@pytest.mark.parametrize("seed", range(25))
def test_random_program_round_trips(tmp_path, seed):
    program = make_random_program(random.Random(seed))
    write_program(program, tmp_path / "model")
    reloaded = read_program(tmp_path / "model")
    assert summarise_program(reloaded) == summarise_program(program)
    assert {name: summarise_weight(value) for name, value in reloaded.weights.items()} == {
        name: summarise_weight(value) for name, value in program.weights.items()
    }


def test_pir_program_round_trips(tmp_path):
    program = read_program(save_pir(tmp_path / "pir"))
    write_program(program, tmp_path / "new" / "模型")
    reloaded = read_program(tmp_path / "new" / "模型")
    assert summarise_program(reloaded) == summarise_program(program)
    assert_weights_equal(reloaded)


def test_only_empty_output_directory_is_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    write_program(make_legacy_program(), tmp_path / "model")
    with pytest.raises(ModelLoadError, match="already exists"):
        write_program(Program(), tmp_path / "model")
    assert_weights_equal(read_program(tmp_path / "model"))


def test_failed_write_leaves_no_files(tmp_path, monkeypatch):
    with_oversized_attribute, with_missing_weight = make_legacy_program(), make_legacy_program()
    with_oversized_attribute.blocks[0].ops[1].attrs["huge"] = 2**70
    del with_missing_weight.weights["fc_2.w"]
    for program, message in [
        (with_oversized_attribute, "'huge' of matmul_v2"),
        (with_missing_weight, "'fc_2.w' has no tensor"),
    ]:
        with pytest.raises(ModelLoadError, match=message):
            write_program(program, tmp_path / "model")

    def raise_disk_full(stream, value):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer, "write_record", raise_disk_full)
    with pytest.raises(ModelLoadError, match="No space left"):
        write_program(make_legacy_program(), tmp_path / "model")
    assert not list(tmp_path.iterdir())
