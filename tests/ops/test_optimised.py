"""Programs saved by Paddle's optimiser, and ops for which no Paddle version has a native CPU kernel."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.formats import read_program
from oarlock.system.cpu import has_vnni
from tests.oracle import PADDLE2, PADDLE3, Raw, against_paddle, f32, weight
from tests.oracle.cases import ENGINES
from tests.support.answers import assert_same_answer, in_order
from tests.support.models import noise
from tests.support.tiny_models import build, save

# Paddle 2.6.2's self-attention pass raises SIGILL without AVX-512. EQUIVALENTS covers its op on every CPU.
HAS_AVX512 = "avx512f" in Path("/proc/cpuinfo").read_text().split()
DISABLED_PASSES = [] if HAS_AVX512 else ["self_attention_fuse_pass"]

NETWORKS = {
    "convs": """
        a = F.relu(nn.BatchNorm2D(8)(conv(x)))
        b = F.hardswish(conv(F.relu(conv(a) + a), groups=8))
        c = F.swish(nn.Conv2DTranspose(8, 8, 2, 2, bias_attr=False)(F.max_pool2d(b, 2)))
        d = F.leaky_relu(conv(F.relu6(conv(c * F.sigmoid(a + b)))), 0.3)
        y = F.hardsigmoid(nn.Conv3D(8, 2, 1, bias_attr=False)(d.unsqueeze(2))) + F.mish(conv(d)).mean()
    """,
    "encoder": """
        tokens = F.adaptive_avg_pool2d(nn.Conv2D(8, 128, 1)(x), [1, 4]).squeeze(2).transpose([0, 2, 1])
        encoded = nn.TransformerEncoderLayer(128, 4, 128, 0.0, 'gelu')(tokens)
        y = F.tanh(nn.Linear(128, 10)(encoded)) * 0.5
    """,
    "attention": """
        qkv = nn.Linear(8, 24)(x.reshape([0, 64, 8])).reshape([0, -1, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        weights = F.softmax((qkv[0] * 0.5).matmul(qkv[1].transpose([0, 1, 3, 2])))
        y = weights.matmul(qkv[2]).transpose([0, 2, 1, 3]).reshape([0, -1, 8])
    """,
    "int8": """
        a = F.relu(conv(fake_quantise(x, 3.0), quantised=True))
        b = conv(fake_quantise(F.max_pool2d(a, 2), 4.0), quantised=True)
        c = fake_quantise(F.interpolate(fake_quantise(b, 6.0), scale_factor=2), 6.0) + fake_quantise(a, 4.0)
        y = conv(fake_quantise(paddle.concat([c, c], 2), 8.0), quantised=True)
    """,
}


def save_optimised_network(output_directory, source, x, name, disabled_passes):
    """Save the network as Paddle Inference optimises it for oneDNN, and return Paddle's output."""
    import textwrap

    import paddle.inference
    import paddle.nn.functional as F
    from paddle import nn

    def append_op(op_type, inputs, **attrs):
        block = paddle.static.default_main_program().global_block()
        out = block.create_var(name=paddle.utils.unique_name.generate(op_type), dtype="float32")
        block.append_op(type=op_type, inputs=inputs, outputs={"Y": out}, attrs=attrs)
        return out

    def create_parameter(value):
        assign = nn.initializer.Assign(np.asarray(value, "float32"))
        return paddle.static.create_parameter(np.shape(value), "float32", default_initializer=assign)

    def append_linear_quantisation(op_type, tensor, scales, axis):
        inputs = {"X": tensor, "Scale": create_parameter(scales), "ZeroPoint": create_parameter(np.zeros(len(scales)))}
        return append_op(op_type, inputs, quant_axis=axis, is_test=True)

    def fake_quantise(tensor, scale):
        return append_linear_quantisation(
            "dequantize_linear", append_linear_quantisation("quantize_linear", tensor, [scale], -1), [scale], -1
        )

    def append_conv(tensor, groups=1, quantised=False):
        levels = rng.integers(-127, 128, (8, 8 // groups, 3, 3))
        kernel = (
            append_linear_quantisation("dequantize_linear", create_parameter(levels), [0.2] * 8, 0)
            if quantised
            else create_parameter(levels / 500)
        )
        return F.conv2d(tensor, kernel, padding=1, groups=groups)

    rng, prefix = np.random.default_rng(0), str(output_directory / "plain" / "model")
    paddle.seed(0)
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            scope = {"paddle": paddle, "nn": nn, "F": F, "conv": append_conv, "fake_quantise": fake_quantise}
            scope["x"] = paddle.static.data("x", [-1, *x.shape[1:]])
            exec(textwrap.dedent(source), scope)
            executor = paddle.static.Executor(paddle.CPUPlace())
            executor.run(paddle.static.default_startup_program())
            program = paddle.static.default_main_program().clone(for_test=True)
            paddle.static.save_inference_model(prefix, [scope["x"]], [scope["y"]], executor, program=program)
    finally:
        paddle.disable_static()
    config = paddle.inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
    config.disable_glog_info()
    config.enable_mkldnn()
    if name == "int8":
        config.enable_mkldnn_int8()
    for pass_name in disabled_passes:
        config.delete_pass(pass_name)
    (output_directory / "optimised").mkdir()
    config.set_optim_cache_dir(str(output_directory / "optimised"))
    config.enable_save_optim_model(True)
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def run_on_onednn(model_directory, x):
    import paddle.inference

    config = paddle.inference.Config(f"{model_directory}/model.pdmodel", f"{model_directory}/model.pdiparams")
    config.disable_glog_info()
    config.enable_mkldnn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def round_weights_to_even_levels(program):
    """Without VNNI, Paddle's int8 kernels add pairs of products in 16 bits, and halve the weight levels if the input
    is signed. They are exact only for even levels up to 64.
    """
    for op in program.walk():
        if op.type == "fused_conv2d":
            scales = np.float32(op.attrs["Scale_weights"]).reshape(-1, 1, 1, 1) / 2
            program.weights[op.input("Filter")] = 2 * np.rint(program.weights[op.input("Filter")] * scales / 2) / scales
            op.attrs["Scale_weights"] = scales.ravel().tolist()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "expected_op_types"),
    [
        ("convs", {"fused_conv2d", "fused_elementwise_add"}),
        ("encoder", {"fc", "fused_matmul"}),
        ("attention", {"self_dp_attention"} if HAS_AVX512 else {"fc"}),
        ("int8", {"quantize", "fused_conv2d"}),
    ],
)
def test_program_saved_by_paddle_optimiser_matches_paddle(name, expected_op_types, engine, tmp_path):
    x = noise((2, 8, 8, 8))
    cache_directory, expected = PADDLE2.cached(save_optimised_network, NETWORKS[name], x, name, DISABLED_PASSES)
    program = read_program(cache_directory / "optimised")
    assert expected_op_types <= {op.type for op in program.walk()}
    if name == "int8" and not has_vnni():
        round_weights_to_even_levels(program)
        oarlock.write_program(program, tmp_path)
        expected = PADDLE2.run(run_on_onednn, str(tmp_path), x)
    (actual,) = in_order(oarlock.Model(program, engine=engine, warm_up=False).run({"x": x}))
    if name == "int8":  # a value at the boundary between two levels may round either way
        assert np.linalg.norm(actual - expected) < 0.005 * np.linalg.norm(expected)
    else:
        assert_same_answer(actual, expected)


test_fused_ops_with_native_cpu_kernels = against_paddle(
    [
        Raw(
            "fusion_repeated_fc_relu",
            {
                "X": f32(3, 4),
                "W": [weight(f32(4, 5)), weight(f32(5, 2))],
                "Bias": [weight(f32(1, 5)), weight(f32(1, 2))],
            },
            unfetched=["ReluOut"],
        ),
        Raw(
            "fusion_squared_mat_sub",
            {"X": f32(3, 4), "Y": weight(f32(4, 5))},
            unfetched=["SquaredX", "SquaredY", "SquaredXY"],
            scalar=0.5,
        ),
    ]
)

IMAGE, FILTER, CHANNELS = (2, 4, 6, 6), (4, 4, 1, 1), (4,)
BATCH_NORM_INPUTS = {
    "X": IMAGE,
    "Mean": CHANNELS,
    "Variance": np.arange(1, 5, dtype="float32"),
    "Scale": CHANNELS,
    "Bias": CHANNELS,
}
BATCH_NORM_SOURCE = "F.batch_norm(X, Mean, Variance, Scale, Bias)"
CONV_INPUTS = {"Input": IMAGE, "Filter": FILTER, "Bias": CHANNELS}
ATTENTION_SHAPES = {"q": (2, 5, 4, 3), "k": (2, 5, 2, 3), "v": (2, 5, 2, 3)}
ATTENTION_SOURCE = (
    "F.scaled_dot_product_attention(q, k.repeat_interleave(2, 2), v.repeat_interleave(2, 2), training=False, {})"
)

# (op type, inputs or their shapes, output slot, attributes, equivalent source that Paddle does run)
EQUIVALENTS = [
    ("batch_norm", BATCH_NORM_INPUTS, "Y", {"is_test": False}, BATCH_NORM_SOURCE),
    ("batch_norm", BATCH_NORM_INPUTS, "Y", {"fuse_with_relu": True}, f"F.relu({BATCH_NORM_SOURCE})"),
    ("sync_batch_norm", BATCH_NORM_INPUTS, "Y", {}, BATCH_NORM_SOURCE),
    (
        "inplace_abn",
        BATCH_NORM_INPUTS,
        "Y",
        {"activation": "leaky_relu", "alpha": 0.2},
        f"F.leaky_relu({BATCH_NORM_SOURCE}, 0.2)",
    ),
    ("inplace_abn", BATCH_NORM_INPUTS, "Y", {"activation": "elu", "alpha": 0.5}, f"F.elu({BATCH_NORM_SOURCE}, 0.5)"),
    (
        "rms_norm",
        {"X": IMAGE, "Scale": (6, 6)},
        "Y",
        {"normalized_shape": [6, 6], "epsilon": 0.1},
        "X * (X.square().mean([2, 3], keepdim=True) + 0.1).rsqrt() * Scale",
    ),
    (
        "conv2d",
        CONV_INPUTS | {"ResidualData": IMAGE},
        "Output",
        {"fuse_residual_connection": True, "fuse_relu": True},
        "F.relu(F.conv2d(Input, Filter, Bias) + ResidualData)",
    ),
    (
        "conv2d",
        CONV_INPUTS,
        "Output",
        {"fuse_brelu": True, "fuse_brelu_threshold": 1.0, "fuse_relu_before_depthwise_conv": True},
        "F.conv2d(F.relu(Input), Filter, Bias).clip(0, 1)",
    ),
    (
        "fused_conv3d",
        {"Input": (1, 4, 2, 3, 3), "Filter": (4, 4, 2, 1, 1), "Bias": CHANNELS},
        "Output",
        {"fuse_activation": "sigmoid"},
        "F.sigmoid(F.conv3d(Input, Filter, Bias))",
    ),
    (
        "conv2d_transpose",
        CONV_INPUTS,
        "Output",
        {"fuse_activation": "leaky_relu", "fuse_alpha": 0.3},
        "F.leaky_relu(F.conv2d_transpose(Input, Filter, Bias), 0.3)",
    ),
    (
        "space_to_depth",
        {"X": (2, 8, 4, 6)},
        "Out",
        {"blocksize": 2},
        "X.reshape([2, 2, 2, 2, 4, 6]).transpose([0, 3, 4, 1, 5, 2]).reshape([2, 32, 2, 3])",
    ),
    ("batch_fc", {"Input": (2, 3, 4), "W": (2, 4, 5), "Bias": (2, 5)}, "Out", {}, "Input @ W + Bias.unsqueeze(1)"),
    ("flash_attn", ATTENTION_SHAPES, "out", {"causal": True}, ATTENTION_SOURCE.format("is_causal=True")),
    (
        "flash_attn",
        ATTENTION_SHAPES | {"attn_mask": (2, 1, 5, 5)},
        "out",
        {},
        ATTENTION_SOURCE.format("attn_mask=attn_mask"),
    ),
    (
        "self_dp_attention",
        {"X": (2, 5, 3, 2, 4)},
        "Out",
        {"alpha": 0.3, "head_number": 2},
        "(lambda q, k, v: F.softmax(q.matmul(k, transpose_y=True) * 0.3) @ v)(*X.transpose([2, 0, 3, 1, 4]))"
        ".transpose([0, 2, 1, 3])",
    ),
    (
        "fused_transpose",
        {"X": (2, 4, 1, 6)},
        "Out",
        {"fused_squeeze2_axes": [2], "axis": [0, 2, 1], "fused_reshape2_shape": [0, -1]},
        "X.squeeze(2).transpose([0, 2, 1]).flatten(1)",
    ),
    (
        "fused_elementwise_add",
        {"X": np.arange(-128, 128, dtype="int8"), "Y": np.arange(256, dtype="uint8")},
        "Out",
        {"scale_x": 7.0, "scale_y": 11.0, "scale_out": 5.0},
        "((X.astype('float32') / 7 + Y.astype('float32') / 11) * 5).round().clip(-128, 127).astype('int8')",
    ),
    (
        "requantize",
        {"Input": np.arange(-128, 128, dtype="int8")},
        "Output",
        {"Scale_in": 7.0, "Scale_out": 9.0},
        "(Input.astype('float32') * 9 / 7).round().clip(-128, 127).astype('int8')",
    ),
    (
        "dequantize",
        {"Input": np.arange(256, dtype="uint8")},
        "Output",
        {"Scale": 7.0, "Shift": 128.0},
        "(Input.astype('float32') - 128) / 7",
    ),
]


def evaluate_source(output_directory, source, arrays):
    import paddle

    tensors = {name: paddle.to_tensor(array) for name, array in arrays.items()}
    return eval(source, {"F": paddle.nn.functional, **tensors}).numpy()


@pytest.mark.parametrize(
    ("op_type", "inputs", "output", "attrs", "source"), EQUIVALENTS, ids=[equivalent[0] for equivalent in EQUIVALENTS]
)
def test_op_matches_its_equivalent(op_type, inputs, output, attrs, source, tmp_path):
    arrays = {
        slot: noise(shape_or_array, seed) if isinstance(shape_or_array, tuple) else shape_or_array
        for seed, (slot, shape_or_array) in enumerate(inputs.items())
    }
    _, expected = PADDLE3.cached(evaluate_source, source, arrays)
    (feed_name, feed), *weights = arrays.items()
    op = (op_type, {slot: slot for slot in arrays}, {output: "y"}, attrs)
    program = build({feed_name: (feed.dtype, feed.shape)}, [op], {"y": (expected.dtype, expected.shape)}, dict(weights))
    for engine in ENGINES:
        model = oarlock.load(save(program, tmp_path / engine), engine=engine, warm_up=False)
        assert_same_answer(model.run({feed_name: feed})["y"], expected)
