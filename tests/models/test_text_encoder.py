"""A text encoder with real weights: sentence-transformers/all-MiniLM-L6-v2, loaded into a Paddle layer."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from tests.models.settings import SETTINGS, load
from tests.oracle import PADDLE3, PADDLES
from tests.support.answers import assert_same_answer, in_order
from tests.support.models import export_network

pytestmark = pytest.mark.slow

HUB_REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["a man is rowing a boat across the lake", "someone paddles a canoe", "interest rates rose again"]
WORD_PIECES = {"paddles": ["paddle", "##s"]}
CONVERT_TO_NPZ = (
    "from safetensors.numpy import load_file; np.savez(output_directory / 'weights.npz', **load_file(path))"
)


def tokenise_sentences():
    vocabulary = Path(hf_hub_download(HUB_REPOSITORY, "vocab.txt")).read_text(encoding="utf-8").split("\n")
    ids = np.zeros((len(SENTENCES), 12), "int64")
    for row, sentence in zip(ids, SENTENCES, strict=True):
        pieces = [piece for word in sentence.split() for piece in WORD_PIECES.get(word, [word])]
        row[: len(pieces) + 2] = [vocabulary.index(piece) for piece in ["[CLS]", *pieces, "[SEP]"]]
    return ids


@pytest.mark.parametrize("spelling", PADDLES)
def test_minilm_matches_paddle_and_ranks_similar_sentences_higher(spelling):
    weights_directory, _ = PADDLE3.cached(CONVERT_TO_NPZ, path=hf_hub_download(HUB_REPOSITORY, "model.safetensors"))
    ids = tokenise_sentences()
    model_directory = export_network(
        PADDLES[spelling], f"SentenceEncoder({str(weights_directory / 'weights.npz')!r})", ids=([-1, -1], ids)
    )
    [expected] = in_order(PADDLES[spelling].infer(model_directory, {"ids": ids}))
    boat, canoe, rates = expected
    assert boat @ canoe > 0.4 > 0.15 > boat @ rates
    for engine, passes in SETTINGS:
        [actual] = in_order(load(model_directory, engine, passes).run({"ids": ids}))
        assert_same_answer(actual, expected)
