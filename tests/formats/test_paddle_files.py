"""Oarlock reads files that Paddle wrote, and Paddle reads files that Oarlock wrote."""

import shutil

import numpy as np
import pytest

from oarlock.formats import find_model_files, read_program, write_program
from oarlock.formats.pir.ops import ROWS
from oarlock.formats.program_desc import decode_program, encode_program
from oarlock.program import Program, VarKind
from tests.formats.samples import WEIGHTS, X, assert_weights_equal, make_legacy_program, save_fluid, summarise_program
from tests.oracle import PADDLE2, PADDLES
from tests.support.data import shared

STRUCTURAL_OPS = {"feed", "fetch", "while", "conditional_block"}


def export_many_weights(model_directory):
    """Export over ten weights, so that numeric and lexicographic order differ, with every dtype that Paddle saves."""
    import numpy as np
    import paddle

    paddle.disable_static()

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers = paddle.nn.Sequential(*[paddle.nn.Linear(2, 2) for _ in range(12)])
            for dtype in ("bool", "uint8", "int8", "int32", "int64", "float16", "float64"):
                self.register_buffer(f"as_{dtype}", paddle.to_tensor(np.arange(3).astype(dtype)))
            self.register_buffer("scalar", paddle.to_tensor(2**40 + 1))

        def forward(self, b, a):
            return self.layers(b - a), *[buffer.astype("float32") for buffer in self.buffers()]

    net = Net()
    specs = [paddle.static.InputSpec([None, 2], "float32", name) for name in ("b", "a")]
    paddle.jit.save(net, str(model_directory / "net"), specs)
    return [value.numpy() for value in net.state_dict().values()], [value.name for value in net.parameters()]


@pytest.mark.parametrize("export_format", PADDLES)
def test_weights_and_inputs_saved_by_paddle_are_read(export_format):
    model_directory, (values, parameter_names) = PADDLES[export_format].cached(export_many_weights)
    program = read_program(model_directory)
    assert program.feed_names == ["b", "a"]
    assert (program.find_var("b").dtype, program.find_var("b").shape) == (np.float32, (-1, 2))

    def summarise_arrays(arrays):
        return sorted((array.dtype.name, array.shape, array.tobytes()) for array in arrays)

    assert summarise_arrays(program.weights.values()) == summarise_arrays(values)
    for name, value in zip(parameter_names, values[-len(parameter_names) :], strict=True):
        np.testing.assert_array_equal(program.weights[name], value)


def save_sparse_and_lod(model_directory):
    import numpy as np
    from paddle.base import core

    data = np.arange(6, dtype="float32").reshape(3, 2)
    text = core.LoDTensor()
    text.set(data, core.CPUPlace())
    text.set_lod([[0, 2], [0, 1, 3]])
    core.save_lod_tensor(text, str(model_directory / "text"))
    table = core.SelectedRows([4, 0, 7], 10)
    table.get_tensor().set(data, core.CPUPlace())
    core.save_selected_rows(table, str(model_directory / "table"))
    return data


def test_selected_rows_and_lod_saved_by_paddle_round_trip(tmp_path):
    record_directory, data = PADDLE2.cached(save_sparse_and_lod)
    program = Program()
    program.add_weight("text", data)
    save_fluid(tmp_path / "model", program)
    program.blocks[0].add_var("table", "float32", [10, 2], persistable=True, kind=VarKind.SELECTED_ROWS)
    (tmp_path / "model" / "__model__").write_bytes(encode_program(program))
    for name in ("text", "table"):
        shutil.copy(record_directory / name, tmp_path / "model")

    program = read_program(tmp_path / "model")
    text, table = program.weights["text"], program.weights["table"]
    assert (text.lod, table.rows.tolist(), table.height) == ([[0, 2], [0, 1, 3]], [4, 0, 7], 10)
    np.testing.assert_array_equal(text.data, data)
    np.testing.assert_array_equal(table.data, data)
    write_program(program, tmp_path / "rewritten")
    expected_bytes = (record_directory / "table").read_bytes() + (record_directory / "text").read_bytes()
    assert (tmp_path / "rewritten" / "model.pdiparams").read_bytes() == expected_bytes


def test_paddle_runs_program_written_by_oarlock(tmp_path):
    program = make_legacy_program()
    del program.blocks[1], program.blocks[0].ops[4:6]
    write_program(program, tmp_path / "model")
    expected = np.maximum(X @ WEIGHTS["fc_2.w"] + WEIGHTS["fc_10.b"], 0)
    np.testing.assert_array_equal(PADDLE2.infer(tmp_path / "model", {"x": X})["y"], expected)


def test_every_public_model_reads_and_round_trips(tmp_path):
    known_types = STRUCTURAL_OPS | {row.type for row in ROWS.values()}
    model_directories = [model_directory for model_directory in shared("models").iterdir() if model_directory.is_dir()]
    assert model_directories
    for model_directory in model_directories:
        has_weights = bool(find_model_files(model_directory).weights)
        program = read_program(model_directory, weights=has_weights)
        assert program.feed_names and program.fetch_names, model_directory.name
        if program.format == "pir":
            assert {op.type for op in program.walk()} <= known_types, model_directory.name
        assert summarise_program(decode_program(encode_program(program))) == summarise_program(program), (
            model_directory.name
        )
        if has_weights and model_directory.name.startswith(("pir_", "fluid_uci", "ocr_cls")):
            write_program(program, tmp_path / model_directory.name)
            assert_weights_equal(read_program(tmp_path / model_directory.name), program.weights)
