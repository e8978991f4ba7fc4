"""Viterbi, CTC, edit distance and beam search."""

import itertools

import numpy as np
import pytest

from oarlock import LoDTensor
from tests.oracle import Api, Raw, against_paddle, f32, i32, i64, lod, weight
from tests.support.programs import run_op

OFFSETS = [[0, 2, 2, 9, 10, 17]]
LENGTHS = np.array([4, 1, 6, 0])
BEAM_LOD = [[0, 2, 4], [0, 1, 2, 3, 4]]


def make_beam_search_case(pre_ids, **attrs):
    inputs = {"pre_ids": lod(np.array(pre_ids)[:, None], BEAM_LOD), "pre_scores": lod(f32(4, 1), BEAM_LOD)}
    inputs |= {"ids": lod(i64(4, 3), BEAM_LOD), "scores": lod(f32(4, 3, low=0.1), BEAM_LOD)}
    outputs = ["selected_ids", "selected_scores", "parent_idx"]
    return Raw("beam_search", inputs, outputs, level=0, beam_size=2, end_id=0, id=f"beam_search {pre_ids}", **attrs)


test_decoding = against_paddle(
    [
        *(
            Raw(
                "crf_decoding",
                {"Emission": lod(f32(17, n), OFFSETS), "Transition": weight(f32(n + 2, n))},
                ["ViterbiPath"],
                id=f"crf_decoding of {n} tags",
            )
            for n in (3, 19)
        ),
        Raw(
            "crf_decoding",
            {"Emission": f32(4, 7, 3), "Transition": weight(f32(5, 3)), "Length": LENGTHS, "Label": i64(4, 7, high=3)},
            ["ViterbiPath"],
            id="crf_decoding padded, with labels",
        ),
        Api(
            "[paddle.text.viterbi_decode(x, w, n, ends) for x, w in ((a, u), (b, v)) for ends in (True, False)]",
            a=f32(4, 7, 4),
            u=weight(f32(4, 4)),
            b=f32(4, 7, 11),
            v=weight(f32(11, 11)),
            n=LENGTHS,
        ),
        Api("paddle.text.viterbi_decode(x, w, n)", x=f32(4, 5, 4), w=f32(4, 4), n=LENGTHS, refused="length 6"),
        Raw("ctc_align", {"Input": lod(i32(17, 1, high=3), OFFSETS)}, ["Output"]),
        Raw("ctc_align", {"Input": lod(i32(17, 1, high=3), OFFSETS)}, ["Output"], blank=1, merge_repeated=False),
        Raw(
            "ctc_align",
            {"Input": i64(4, 7, high=3), "InputLength": LENGTHS[:, None]},
            ["Output", "OutputLength"],
            padding_value=9,
        ),
        Api(
            "[F.loss.edit_distance(a, b, scaled, None, n, m) for scaled in (True, False)]",
            a=i64(4, 7, high=3),
            b=i64(4, 5, high=3),
            n=LENGTHS,
            m=np.array([5, 3, 4, 2]),
            only="legacy",
        ),
        Raw(
            "edit_distance",
            {"Hyps": lod(i64(17, 1, high=3), OFFSETS), "Refs": lod(i64(12, 1, high=3), [[0, 3, 4, 8, 8, 12]])},
            ["Out", "SequenceNum"],
        ),
        Api("F.gather_tree(ids, parents)", ids=i64(5, 2, 3), parents=i64(5, 2, 3, high=3)),
        Api("F.gather_tree(ids, parents + 3)", ids=i64(5, 2, 3), parents=i64(5, 2, 3), refused="parent"),
        make_beam_search_case([1, 2, 3, 4]),
        make_beam_search_case([0, 0, 3, 0], is_accumulated=False),
        Api(
            """
            one = paddle.full([1], 1, "int64")
            attrs = dict(level=0, beam_size=2, end_id=1, is_accumulated=False)
            arrays = [paddle.tensor.array_write(value, one * 0) for value in (ids, scores)]
            for step, candidates in enumerate((a, b, c), 1):
                candidates = paddle.gather(candidates, paddle.arange(paddle.shape(ids)[0]))
                candidates = op("lod_reset", {"X": candidates, "Y": ids})
                inputs = {"pre_ids": ids, "pre_scores": scores, "scores": candidates}
                outputs = ["selected_ids", "selected_scores"]
                ids, scores = op("beam_search", inputs, outputs, ["parent_idx"], **attrs)
                ids.desc.set_dtype(paddle.int64)
                for value, array in zip((ids, scores), arrays):
                    paddle.tensor.array_write(value, one * step, array)
            inputs, outputs = {"Ids": arrays[0], "Scores": arrays[1]}, ["SentenceIds", "SentenceScores"]
            words, scores = op("beam_search_decode", inputs, outputs, beam_size=2, end_id=1)
            words.desc.set_dtype(paddle.int64)
            return words, scores
            """,
            ids=lod(np.array([[0], [0]]), [[0, 1, 2], [0, 1, 2]]),
            scores=lod(np.zeros((2, 1), "float32"), [[0, 1, 2], [0, 1, 2]]),
            **{name: f32(4, 3, low=0.1, high=1, fixed=True) for name in "abc"},
            only="legacy",
            jit=False,
            id="three steps of beam search, decoded",
        ),
    ]
)


@pytest.mark.parametrize("tag_count", [1, 2, 4, 7])
def test_crf_decoding_matches_exhaustive_search(tag_count):
    rng = np.random.default_rng(tag_count)
    offsets = np.cumsum([0, *rng.integers(0, 5, 30)])
    emission, transition = rng.normal(size=(offsets[-1], tag_count)), rng.normal(size=(tag_count + 2, tag_count))

    def score_path(rows, path):
        transition_score = transition[2:][path[:-1], path[1:]].sum()
        return transition[0, path[0]] + transition_score + rows[range(len(rows)), path].sum() + transition[1, path[-1]]

    inputs = {"Emission": LoDTensor(emission, [offsets]), "Transition": transition}
    (actual,) = run_op("crf_decoding", inputs, ["ViterbiPath"])
    for start, end in itertools.pairwise(offsets):
        if start < end:
            paths = np.array(list(itertools.product(range(tag_count), repeat=end - start)))
            expected = max(paths, key=lambda path: score_path(emission[start:end], path))
            assert actual.data[start:end, 0].tolist() == expected.tolist()
