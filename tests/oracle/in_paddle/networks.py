"""Complete networks, built and exported by Paddle."""

import numpy as np
import paddle
from paddle import nn

models = paddle.vision.models


def export_network(output_directory, constructor, feeds):
    """Export the layer that the expression `constructor` creates. `feeds` is {name: (declared shape, sample batch)}."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        network = eval(constructor)
        fit_batch_norms(network, [paddle.to_tensor(sample) for _, sample in feeds.values()])
        specs = [paddle.static.InputSpec(shape, sample.dtype.name, name) for name, (shape, sample) in feeds.items()]
        prefix = output_directory / "model" / "inference"
        paddle.jit.save(paddle.jit.to_static(network, specs, full_graph=True), str(prefix))


def fit_batch_norms(network, batch):
    """With the initial batch norm statistics, an untrained network's activations vanish or explode."""
    network.eval()
    norms = [layer for layer in network.sublayers() if "BatchNorm" in type(layer).__name__]
    rng = np.random.default_rng(0)
    for norm in norms:
        norm.train()
        norm._momentum = 0.0
        # A positive shift keeps most ReLUs active, so that the network does not amplify rounding errors layer by layer.
        norm.weight.set_value(rng.uniform(0.5, 1, norm.weight.shape).astype("float32"))
        norm.bias.set_value(rng.uniform(0, 1, norm.bias.shape).astype("float32"))
    if norms:
        with paddle.no_grad():
            network(*batch)
    network.eval()


def make_encoder(width=384, head_count=12, layer_count=6):
    block = nn.TransformerEncoderLayer(width, head_count, 4 * width, activation="gelu")
    return nn.TransformerEncoder(block, layer_count)


def make_mlp():
    return nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10))


class CausalDecoder(nn.Layer):
    def __init__(self, width):
        super().__init__()
        block = nn.TransformerDecoderLayer(width, 4, 2 * width, normalize_before=True)
        self.decoder = nn.TransformerDecoder(block, 2, nn.LayerNorm(width))

    def forward(self, target, memory):
        length = paddle.shape(target)[1]
        return self.decoder(target, memory, paddle.triu(paddle.full([length, length], -1e9), 1))


class Recurrent(nn.Layer):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x, lengths):
        return self.rnn(x, sequence_length=lengths)


class SentenceEncoder(nn.Layer):
    """BERT with mean pooling, with the weights of all-MiniLM-L6-v2 from an .npz file."""

    CHECKPOINT_NAMES = (
        ("self_attn.q_proj", "attention.self.query"),
        ("self_attn.k_proj", "attention.self.key"),
        ("self_attn.v_proj", "attention.self.value"),
        ("self_attn.out_proj", "attention.output.dense"),
        ("norm1", "attention.output.LayerNorm"),
        ("linear1", "intermediate.dense"),
        ("linear2", "output.dense"),
        ("norm2", "output.LayerNorm"),
        ("encoder.layers", "encoder.layer"),
    )

    def __init__(self, weights_file):
        super().__init__()
        self.embeddings = nn.LayerDict(
            {
                "word_embeddings": nn.Embedding(30522, 384),
                "position_embeddings": nn.Embedding(512, 384),
                "token_type_embeddings": nn.Embedding(2, 384),
                "LayerNorm": nn.LayerNorm(384, epsilon=1e-12),
            }
        )
        self.encoder = make_encoder()
        for block in self.encoder.layers:
            block.norm1._epsilon = block.norm2._epsilon = 1e-12
        weights = np.load(weights_file)
        for name, parameter in self.named_parameters():
            for paddle_name, checkpoint_name in self.CHECKPOINT_NAMES:
                name = name.replace(paddle_name, checkpoint_name)
            parameter.set_value(np.ascontiguousarray(weights[name].T if name.startswith("encoder") else weights[name]))

    def forward(self, ids):
        positions = paddle.cumsum(paddle.ones_like(ids), axis=1) - 1
        embeddings = (
            self.embeddings["word_embeddings"](ids)
            + self.embeddings["position_embeddings"](positions)
            + self.embeddings["token_type_embeddings"](paddle.zeros_like(ids))
        )
        token_mask = (ids != 0).astype("float32")
        tokens = self.encoder(self.embeddings["LayerNorm"](embeddings), ((token_mask - 1) * 1e4).unsqueeze([1, 2]))
        return nn.functional.normalize((tokens * token_mask.unsqueeze(2)).sum(1) / token_mask.sum(1, keepdim=True))
