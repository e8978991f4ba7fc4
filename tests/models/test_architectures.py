"""Networks from Paddle's own library, exported in both formats with dynamic dimensions."""

import numpy as np
import pytest

from tests.models.settings import load
from tests.oracle import PADDLE3, PADDLES
from tests.support.answers import assert_same_answers, describe_mismatch, in_order
from tests.support.models import export_network, noise

# {constructor: input size}, one per architecture. The other constructors differ only in depth and width.
VISION_INPUT_SIZES = {
    "alexnet()": 224,
    "densenet121()": 64,
    "googlenet()": 224,
    "inception_v3()": 139,
    "mobilenet_v1(scale=0.5)": 96,
    "mobilenet_v2()": 96,
    "mobilenet_v3_large()": 96,
    "mobilenet_v3_small()": 96,
    "resnet18()": 96,
    "resnet50()": 96,
    "resnext50_32x4d()": 96,
    "shufflenet_v2_swish()": 96,
    "shufflenet_v2_x0_5()": 96,
    "squeezenet1_0()": 96,
    "squeezenet1_1()": 96,
    "vgg11(batch_norm=True)": 64,
    "wide_resnet50_2()": 96,
}
FAST_NETWORKS = {"models.LeNet()", "models.shufflenet_v2_x0_5()"}


def define_image_feeds(channel_count, size):
    return lambda batch_size: {
        "x": ([-1, channel_count, size, size], noise((batch_size, channel_count, size, size), batch_size))
    }


def make_token_feed(batch_size, length, width=32):
    return [-1, -1, width], noise((batch_size, length, width), length)


def make_padded_feeds(batch_size):
    return {"x": make_token_feed(batch_size, batch_size + 4), "lengths": ([-1], np.arange(batch_size + 4, 4, -1))}


NETWORKS = {
    "models.LeNet()": define_image_feeds(1, 28),
    **{f"models.{constructor}": define_image_feeds(3, size) for constructor, size in VISION_INPUT_SIZES.items()},
    "make_encoder(32, 4, 3)": lambda batch_size: {"src": make_token_feed(batch_size, batch_size + 5)},
    "CausalDecoder(32)": lambda batch_size: {
        "target": make_token_feed(batch_size, batch_size + 2),
        "memory": make_token_feed(batch_size, batch_size + 7),
    },
    "Recurrent(nn.LSTM(32, 24, 3, 'bidirect'))": make_padded_feeds,
    "Recurrent(nn.GRU(32, 24, 3, 'bidirect'))": make_padded_feeds,
    "nn.LSTM(32, 24, 2, time_major=True)": lambda batch_size: {"inputs": make_token_feed(7, batch_size)},
    "nn.GRU(32, 24, 2)": lambda batch_size: {"inputs": make_token_feed(batch_size, 7)},
}


def export_and_run_in_paddle(network, spelling):
    """The model directory, feeds whose batch size differs from the traced one, and Paddle's outputs."""
    model_directory = export_network(PADDLES[spelling], network, **NETWORKS[network](4))
    feeds = {name: sample for name, (_, sample) in NETWORKS[network](2).items()}
    return model_directory, feeds, in_order(PADDLES[spelling].infer(model_directory, feeds))


def make_network_param(network):
    is_slow = network.startswith("models.") and network not in FAST_NETWORKS
    return pytest.param(network, id=network.removeprefix("models."), marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("spelling", PADDLES)
@pytest.mark.parametrize("network", [make_network_param(network) for network in NETWORKS])
def test_network_matches_paddle(network, spelling):
    model_directory, feeds, expected = export_and_run_in_paddle(network, spelling)
    assert describe_mismatch(expected[0][0], expected[0][1]), "the input does not affect the output"
    for engine in ("onednn", "onnxruntime"):
        assert_same_answers(in_order(load(model_directory, engine).run(feeds)), expected)


@pytest.mark.slow
def test_every_vision_class_is_tested():
    def list_untested_classes(constructors):
        import paddle

        models = paddle.vision.models
        with paddle.LazyGuard():
            tested = {type(eval(source, {"models": models})).__name__ for source in constructors}
        return [name for name in models.__all__ if isinstance(getattr(models, name), type) and name not in tested]

    assert PADDLE3.run(list_untested_classes, [network for network in NETWORKS if network.startswith("models.")]) == []
