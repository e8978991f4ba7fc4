"""Decoding of scores into id sequences, and the edit distance between id sequences."""

import itertools
from collections.abc import Mapping

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.sequence.ragged import bounds, check_lengths, compute_offsets, with_lengths
from oarlock.ops.families.type_rules import get_slot_type, make_same_type_rule
from oarlock.program import Array, LoDTensor, Op, Tensor, TensorArray

Types = Mapping[str, TensorType]


def _get_ids_and_lengths(slot: str, x: Tensor, length: Array | None) -> tuple[Array, Array]:
    """The ids of all sequences in one vector, and their lengths. `x` is padded if `length` is set, else has a LoD."""
    if length is not None:
        lengths = check_lengths(length, *x.shape[:2])
        return np.asarray(x)[np.arange(x.shape[1]) < lengths[:, None]].ravel(), lengths
    if not isinstance(x, LoDTensor):
        raise ValueError(f"input {slot} must have a LoD, but has none")
    return x.data.reshape(len(x.data)), bounds(x)[1]


def _infer_ctc_align_types(op: Op, types: Types) -> tuple[TensorType, TensorType]:
    source = get_slot_type(op, types, "Input")
    column = TensorType.of(source.dtype, (None, 1))
    return source if op.input("InputLength") else column, column


@kernel("ctc_align", outputs=["Output", "OutputLength"], types=_infer_ctc_align_types, lod=None)
def ctc_align(
    input: Tensor,
    input_length: Array | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Tensor, Array]:
    ids, lengths = _get_ids_and_lengths("Input", input, input_length)
    sequence_indexes, is_kept = np.repeat(np.arange(len(lengths)), lengths), ids != blank
    if merge_repeated:
        is_kept[1:] &= (ids[1:] != ids[:-1]) | (sequence_indexes[1:] != sequence_indexes[:-1])
    counts = np.bincount(sequence_indexes[is_kept], minlength=len(lengths))
    aligned: Tensor = np.full(input.shape if input_length is not None else (1, 1), padding_value, ids.dtype)
    if input_length is not None:
        np.asarray(aligned)[np.arange(input.shape[1]) < counts[:, None]] = ids[is_kept]
    else:  # for an empty result, Paddle returns one row of -1
        aligned = with_lengths(ids[is_kept, None], counts) if is_kept.any() else np.full((1, 1), -1, ids.dtype)
    return aligned, counts.astype(ids.dtype)[:, None]


def _compute_levenshtein(first: Array, second: Array) -> int:
    shorter, longer = sorted((first, second), key=len)
    costs = insertion_costs = np.arange(len(longer) + 1)
    for prefix_length, token in enumerate(shorter, 1):
        without_insertions = np.append(prefix_length, np.minimum(costs[1:] + 1, costs[:-1] + (longer != token)))
        costs = np.minimum.accumulate(without_insertions - insertion_costs) + insertion_costs
    return int(costs[-1])


@kernel(
    "edit_distance",
    outputs=["SequenceNum", "Out"],
    types=lambda op, types: (TensorType.of(np.int64, [1]), TensorType.of(np.float32, (None, 1))),
    lod=None,
)
def edit_distance(
    hyps: Tensor,
    refs: Tensor,
    hyps_length: Array | None = None,
    refs_length: Array | None = None,
    *,
    normalized: bool = False,
) -> tuple[Array, Array]:
    operands = _get_ids_and_lengths("Hyps", hyps, hyps_length), _get_ids_and_lengths("Refs", refs, refs_length)
    hypotheses, references = (np.split(ids, lengths.cumsum())[:-1] for ids, lengths in operands)
    distances = np.array([_compute_levenshtein(*pair) for pair in zip(hypotheses, references, strict=True)], np.float32)
    if normalized:
        if not operands[1][1].all():
            raise ValueError(
                f"normalized requires non-empty references, but sequence {operands[1][1].argmin()} of Refs is empty"
            )
        distances /= operands[1][1]
    return np.array([len(distances)], np.int64), distances[:, None]


@kernel("gather_tree", types=make_same_type_rule("Ids"))
def gather_tree(ids: Array, parents: Array) -> Array:
    """Backtracks each beam of [steps, batch, beams] from the last step."""
    _, batch_size, beam_count = ids.shape
    if (invalid_parents := parents[1:][(parents[1:] < 0) | (parents[1:] >= beam_count)]).size:
        raise ValueError(f"parent {invalid_parents[0]} is outside the range [0, {beam_count})")
    result, rows, beam = np.empty_like(ids), np.arange(batch_size)[:, None], np.arange(beam_count)
    for step in reversed(range(len(ids))):
        result[step], beam = ids[step, rows, beam], parents[step, rows, beam]
    return result


def _infer_beam_search_types(op: Op, types: Types) -> tuple[TensorType, ...]:
    return TensorType.of(np.int64, (None, 1)), TensorType.of(np.float32, (None, 1)), TensorType.of(np.int32, [None])


@kernel(
    "beam_search", outputs=["selected_ids", "selected_scores", "parent_idx"], types=_infer_beam_search_types, lod=None
)
def beam_search(
    pre_ids: Array,
    pre_scores: Array,
    scores: LoDTensor,
    ids: Array | None = None,
    *,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
) -> tuple[LoDTensor, LoDTensor, Array]:
    """One search step. Each row is a prefix with its candidates; the output LoD groups them by source and prefix."""
    sources = np.array(scores.lod[level])
    for offsets in scores.lod[level + 1 :]:
        sources = np.array(offsets)[sources]
    prefix_count, prefix_scores = len(scores.data), pre_scores.reshape(-1, 1).astype(np.float32)
    totals: Array = scores.data.reshape(prefix_count, np.prod(scores.shape[1:], dtype=int))
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = totals if is_accumulated else prefix_scores + np.log(totals)
    width, has_ended = totals.shape[1], pre_ids.reshape(prefix_count, 1) == end_id
    totals = np.where(has_ended, prefix_scores, totals).astype(np.float32).ravel()
    tokens = np.where(has_ended, end_id, np.arange(width) if ids is None else ids.reshape(prefix_count, width)).ravel()
    is_candidate = (~has_ended | (np.arange(width) == 0)).ravel()  # a finished prefix has one candidate: end_id

    selected_by_source = [np.empty(0, np.int64)]
    for start, end in itertools.pairwise(sources * width):
        candidates = start + np.flatnonzero(is_candidate[start:end])
        if len(candidates) > beam_size:
            candidates = candidates[totals[candidates] >= np.partition(totals[candidates], -beam_size)[-beam_size]]
        top_candidates = candidates[np.lexsort((-(candidates // width), -totals[candidates]))[:beam_size]]
        if not has_ended[top_candidates // width].all():
            selected_by_source.append(top_candidates[np.argsort(top_candidates // width, kind="stable")])
    selected_indexes = np.concatenate(selected_by_source)
    lod = [sources.tolist(), compute_offsets(np.bincount(selected_indexes // width, minlength=prefix_count))]
    selected = (LoDTensor.unchecked(array[selected_indexes, None], lod) for array in (tokens.astype(np.int64), totals))
    return next(selected), next(selected), (selected_indexes // width).astype(np.int32)


def _infer_beam_decode_types(op: Op, types: Types) -> tuple[TensorType, TensorType]:
    return TensorType.of(np.int64, [None]), TensorType.of(get_slot_type(op, types, "Scores").dtype, [None])


@kernel("beam_search_decode", outputs=["SentenceIds", "SentenceScores"], types=_infer_beam_decode_types, lod=None)
def beam_search_decode(
    ids: TensorArray, scores: TensorArray, *, beam_size: int, end_id: int
) -> tuple[LoDTensor, LoDTensor]:
    """Complete sentences from the steps of `beam_search`: `beam_size` per source, by descending score."""
    steps = [step for step in ids.items if isinstance(step, LoDTensor) and len(step.lod) == 2]
    if not steps or len(steps) != len(ids) or len(steps) != len(scores):
        raise ValueError(
            f"Ids and Scores must have the same non-zero step count, each step with a 2-level LoD; got {len(ids)} "
            f"and {len(scores)} steps, {len(steps)} with such a LoD"
        )
    history = [
        (*step.lod, step.data.ravel().tolist(), np.asarray(score).ravel().tolist())
        for step, score in zip(steps, scores.items, strict=True)
    ]
    sentences = [
        sentence
        for source in range(len(steps[0].lod[0]) - 1)
        for sentence in _backtrack_beams(history, source, beam_size, end_id)
    ]
    sizes = [beam_size] * (len(sentences) // beam_size), [len(sentence) for sentence in sentences]
    words = [word for sentence in sentences for word in reversed(sentence)]
    return (
        with_lengths(np.array([token for token, _ in words], np.int64), *sizes),
        with_lengths(np.array([score for _, score in words], np.asarray(scores[0]).dtype), *sizes),
    )


def _backtrack_beams(
    history: list[tuple[list, ...]], source: int, beam_size: int, end_id: int
) -> list[list[tuple[int, float]]]:
    """One source's sentences as (id, score) pairs, from last token to first, without repeated `end_id` tokens."""
    sentences: list[list[tuple[int, float]]] = [[] for _ in range(beam_size)]
    rows: list[int] = []
    for sources, prefixes, tokens, scores in reversed(history):
        rows = rows or list(range(prefixes[sources[source]], prefixes[sources[source + 1]]))
        for beam, row in enumerate(rows):
            if tokens[row] != end_id or not sentences[beam]:
                sentences[beam].append((tokens[row], scores[row]))
        rows = (np.searchsorted(prefixes, rows, "right") - 1).tolist()
    return sorted(sentences, key=lambda sentence: -sentence[0][1] if sentence else np.inf)
