"""Train the digits model and export it beside this file. Needs paddlepaddle 3 and scikit-learn."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MODEL_DIRECTORY = Path(__file__).parent
EPOCH_COUNT, BATCH_SIZE = 15, 32
MAX_PIXEL_VALUE = 16  # each pixel counts the set bits in a 4x4 block of the original bitmap


def make_conv_block(in_channels, out_channels):
    return [
        nn.Conv2D(in_channels, out_channels, 3, padding=1, bias_attr=False),
        nn.BatchNorm2D(out_channels),
        nn.ReLU(),
    ]


def make_image_batch(pixels):
    return paddle.to_tensor(pixels.reshape(-1, 1, 8, 8) / MAX_PIXEL_VALUE, "float32")


def train_classifier(pixels, labels):
    features = [*make_conv_block(1, 16), *make_conv_block(16, 32), nn.MaxPool2D(2), *make_conv_block(32, 32)]
    network = nn.Sequential(*features, nn.Flatten(), nn.Linear(32 * 4 * 4, 10))
    learning_rate = paddle.optimizer.lr.CosineAnnealingDecay(3e-3, EPOCH_COUNT)
    optimizer = paddle.optimizer.AdamW(learning_rate, parameters=network.parameters())
    rng = np.random.default_rng(0)
    for _ in range(EPOCH_COUNT):
        for row_indexes in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH_SIZE):
            nn.functional.cross_entropy(
                network(make_image_batch(pixels[row_indexes])), paddle.to_tensor(labels[row_indexes])
            ).backward()
            optimizer.step()
            optimizer.clear_grad()
        learning_rate.step()
    classifier = nn.Sequential(network, nn.Softmax())
    classifier.eval()
    return classifier


def export_classifier(classifier):
    image = paddle.static.InputSpec([None, 1, 8, 8], "float32", "image")
    paddle.jit.save(classifier, str(MODEL_DIRECTORY / "inference"), input_spec=[image])
    (MODEL_DIRECTORY / "inference.pdiparams.info").unlink(missing_ok=True)
    program_path = MODEL_DIRECTORY / "inference.json"
    program_path.write_text(
        program_path.read_text().replace('"fetch_name_0"', '"probabilities"')
    )  # jit.save cannot name it


def main():
    paddle.seed(0)
    pixels, labels = load_digits(return_X_y=True)
    pixels, test_pixels, labels, test_labels = train_test_split(
        pixels, labels, test_size=0.2, stratify=labels, random_state=0
    )
    classifier = train_classifier(pixels, labels)
    is_correct = classifier(make_image_batch(test_pixels)).numpy().argmax(1) == test_labels
    print(f"{is_correct.sum()} of {len(is_correct)} held-out digits are classified correctly")
    export_classifier(classifier)
    _, first_index_by_label = np.unique(test_labels, return_index=True)
    samples = np.column_stack([test_labels, test_pixels])[first_index_by_label]
    np.savetxt(
        MODEL_DIRECTORY / "held_out.csv", samples, "%d", ",", header="label, then 8x8 pixels from 0 to 16, row by row"
    )


if __name__ == "__main__":
    main()
