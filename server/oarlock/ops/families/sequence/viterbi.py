"""Viterbi decoding: the highest-scoring tag path through a linear-chain CRF."""

from collections.abc import Mapping

import numpy as np

from oarlock.ops import TensorType, kernel
from oarlock.ops.families.sequence.ragged import bounds, check_lengths, compute_positions
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, LoDTensor, Op, Tensor

_ADDITIONS_PER_PYTHON_STEP = 10_000  # array additions that take as long as one Python loop iteration


def _find_best_paths(
    emission: Array, lengths: Array, transition: Array, start: Array, stop: Array
) -> tuple[Array, Array]:
    """The tag of each row of `emission`, and the score of each non-empty sequence. Ties select the lowest tag."""
    lengths = lengths[lengths > 0]
    if not lengths.size:
        return np.empty(0, np.int64), np.empty(0, emission.dtype)
    max_length = max(lengths.tolist())
    is_doubling_faster = (
        emission.size * transition.size * max_length.bit_length() < _ADDITIONS_PER_PYTHON_STEP * max_length
    )
    return (_decode_by_doubling if is_doubling_faster else _decode_by_steps)(emission, lengths, transition, start, stop)


def _decode_by_doubling(
    emission: Array, lengths: Array, transition: Array, start: Array, stop: Array
) -> tuple[Array, Array]:
    """Takes log2(length) iterations of tag_count^3 additions per row.

    `best[a, b, row]` is the best score from tag `a` to tag `b` over the last `segment_length` rows. Each iteration
    combines two such segments. Once a segment reaches the start of its sequence, the score does not depend on `a`.
    """
    ends, by_tag = lengths.cumsum(), emission.T
    first_rows = ends - lengths
    steps = np.arange(len(emission)) - first_rows.repeat(lengths)
    best = np.add(transition[:, :, None], by_tag, order="C")
    best[:, :, first_rows] = by_tag[:, first_rows] + start[:, None]
    for segment_length in (1 << power for power in range((max(lengths.tolist()) - 1).bit_length())):
        combined = np.maximum.reduce(
            np.add(best.swapaxes(0, 1)[:, :, None, :-segment_length], best[:, None, :, segment_length:], order="C")
        )
        np.copyto(best[:, :, segment_length:], combined, where=steps[segment_length:] >= segment_length)
    final_scores = best[0].take(ends - 1, 1) + stop[:, None]
    # Each row's tag, indexed by the next row's tag.
    backpointers = (best[0, :, None] + transition[:, :, None]).argmax(0).tolist()
    tags = [0] * len(emission)
    for first, end, tag in zip(first_rows.tolist(), ends.tolist(), final_scores.argmax(0).tolist(), strict=True):
        tags[end - 1] = tag
        for row in range(end - 2, first - 1, -1):
            tags[row] = tag = backpointers[tag][row]
    return np.array(tags, np.int64), np.maximum.reduce(final_scores)


def _decode_by_steps(
    emission: Array, lengths: Array, transition: Array, start: Array, stop: Array
) -> tuple[Array, Array]:
    """Advances all sequences together. Sorted by descending length, the active sequences at a step are a prefix."""
    ends = lengths.cumsum()
    ranks = np.argsort(np.argsort(-lengths, kind="stable"))
    steps = compute_positions(lengths)
    active_counts = np.bincount(steps)
    step_major_rows = (active_counts.cumsum() - active_counts)[steps] + np.repeat(ranks, lengths)
    scores = np.empty_like(emission)
    scores[step_major_rows] = emission
    counts = active_counts.tolist()
    scores[: counts[0]] += start

    by_source, outgoing, maximum = scores.T[:, :, None], transition[:, None], np.maximum.reduce
    previous_start, step_start = 0, counts[0]
    for active_count in counts[1:]:
        step_scores = scores[step_start : step_start + active_count]
        step_scores += maximum(
            np.add(by_source[:, previous_start : previous_start + active_count], outgoing, order="C")
        )
        previous_start, step_start = step_start, step_start + active_count

    last_cells = step_major_rows[ends - 1]
    final_scores = scores[last_cells] + stop
    tags = np.empty(len(scores), np.int64)
    tags[last_cells] = final_scores.argmax(1)
    incoming = np.ascontiguousarray(transition.T)
    for active_count, previous_count in zip(counts[:0:-1], counts[-2::-1], strict=True):
        step_start, previous_start = previous_start, previous_start - previous_count
        candidates = incoming.take(tags[step_start : step_start + active_count], 0)
        candidates += scores[previous_start : previous_start + active_count]
        candidates.argmax(1, tags[previous_start : previous_start + active_count])
    return tags[step_major_rows], final_scores.max(1)


def _decode_padded(emission: Array, length: Array, *weights: Array) -> tuple[Array, Array, Array]:
    """Returns the zero-padded tags, the lengths, and the scores of the non-empty sequences."""
    lengths = check_lengths(length, *emission.shape[:2])
    is_valid = np.arange(emission.shape[1]) < lengths[:, None]
    tags = np.zeros(is_valid.shape, np.int64)
    tags[is_valid], scores = _find_best_paths(emission[is_valid], lengths, *weights)
    return tags, lengths, scores


def _infer_crf_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    shape = get_slot_type(op, types, "Emission").shape
    return TensorType.of(np.int64, shape[:2] if op.input("Length") else (shape[0], 1))


@kernel("crf_decoding", outputs=["ViterbiPath"], types=_infer_crf_type)
def crf_decoding(emission: Tensor, transition: Array, label: Array | None = None, length: Array | None = None) -> Array:
    """The first two rows of `transition` are the start and stop weights. With `label`, returns 1 where tags match."""
    weights = transition[2:], transition[0], transition[1]
    if length is not None:
        tags, lengths, _ = _decode_padded(np.asarray(emission), length, *weights)
        is_valid = np.arange(tags.shape[1]) < lengths[:, None]
        return tags if label is None else ((tags == label.reshape(tags.shape)) & is_valid).astype(np.int64)
    if not isinstance(emission, LoDTensor):
        raise ValueError("input Emission must have a LoD, but has none")
    tags = _find_best_paths(emission.data, bounds(emission)[1], *weights)[0][:, None]
    return tags if label is None else (tags == label.reshape(tags.shape)).astype(np.int64)


def _infer_viterbi_types(op: Op, types: Mapping[str, TensorType]) -> tuple[TensorType, TensorType]:
    source = get_slot_type(op, types, "Input")
    return TensorType.of(source.dtype, source.shape[:1]), TensorType.of(np.int64, (source.shape[0], None))


@kernel("viterbi_decode", outputs=["Scores", "Path"], types=_infer_viterbi_types, lod=None)
def viterbi_decode(
    input: Array, transition: Array, length: Array, *, include_bos_eos_tag: bool = True
) -> tuple[Array, Array]:
    start, stop = (transition[-1], transition[-2]) if include_bos_eos_tag else np.zeros_like(transition[[0, 0]])
    tags, lengths, path_scores = _decode_padded(input, length, transition, start, stop)
    scores = (input[:, :1] + start).max((1, 2), initial=-np.inf)  # Paddle's score for an empty sequence
    scores[lengths > 0] = path_scores
    return scores, np.ascontiguousarray(tags[:, : lengths.max(initial=0)])
