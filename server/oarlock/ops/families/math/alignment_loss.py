"""Losses that sum over every alignment of a label sequence with the frames."""

from collections.abc import Mapping

import numpy as np

from oarlock.ops import TensorType, Unsupported, kernel
from oarlock.ops.families.type_rules import get_slot_type
from oarlock.program import Array, Op
from oarlock_client.errors import InvalidArgumentError


def _check_range(values: Array, limit: int, subject: str) -> None:
    if values.size and not 0 <= values.min() <= values.max() < limit:
        invalid_value = values.min() if values.min() < 0 else values.max()
        raise InvalidArgumentError(f"{subject} {invalid_value} is outside the range [0, {limit})")


def _infer_ctc_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    if not op.inputs.get("LogitsLength"):
        raise Unsupported("input LogitsLength is required: only padded Logits are supported")
    logits = get_slot_type(op, types, "Logits")
    return logits.with_shape([logits.shape[1], 1])


@kernel("warpctc", outputs=["Loss"], types=_infer_ctc_type, ignores=["norm_by_times"], lod=None)
def warpctc(logits: Array, label: Array, logits_length: Array, label_length: Array, *, blank: int = 0) -> Array:
    """The CTC forward algorithm on [frames, batch, classes]. The states are the labels interleaved with blanks."""
    frame_count, batch_size, class_count = logits.shape
    _check_range(logits_length, frame_count + 1, "logits length")
    _check_range(label_length, label.shape[1] + 1, "label length")
    states = np.full((batch_size, 2 * label.shape[1] + 1), blank)
    states[:, 1::2] = np.where(np.arange(label.shape[1]) < label_length.reshape(-1, 1), label, blank)
    _check_range(states, class_count, "label")
    log_probabilities = logits - np.logaddexp.reduce(logits.astype(np.float64), -1, keepdims=True)
    can_skip = states != np.pad(states, [(0, 0), (2, 0)], constant_values=blank)[:, :-2]
    # Two unreachable leading states avoid boundary cases.
    log_alpha = np.full((batch_size, states.shape[1] + 2), -np.inf)
    log_alpha[:, 2] = 0
    for frame, scores in enumerate(log_probabilities):
        incoming = np.logaddexp(
            np.logaddexp(log_alpha[:, 2:], log_alpha[:, 1:-1]), np.where(can_skip, log_alpha[:, :-2], -np.inf)
        )
        is_active = frame < logits_length.ravel()
        log_alpha[is_active, 2:] = (incoming + np.take_along_axis(scores, states, 1))[is_active]
    final_scores = np.take_along_axis(log_alpha, 2 * label_length.reshape(-1, 1) + [1, 2], 1)
    losses = -np.logaddexp.reduce(final_scores, 1, keepdims=True)
    return np.where(np.isposinf(losses), 0, losses).astype(logits.dtype)  # Paddle returns 0 if no alignment exists


def _infer_rnnt_type(op: Op, types: Mapping[str, TensorType]) -> TensorType:
    scores = get_slot_type(op, types, "Input")
    return scores.with_shape(scores.shape[:1])


@kernel("warprnnt", outputs=["loss"], types=_infer_rnnt_type, ignores=["fastemit_lambda"], lod=None)
def warprnnt(input: Array, label: Array, input_lengths: Array, label_lengths: Array, *, blank: int = 0) -> Array:
    """The forward algorithm on log-probabilities of [batch, frames, labels + 1, classes]."""
    batch_size, frame_count, state_count, class_count = input.shape
    _check_range(input_lengths - 1, frame_count, "last frame index")
    _check_range(label_lengths, state_count, "label length")
    label = np.where(np.arange(state_count - 1) < label_lengths[:, None], label, blank)
    _check_range(label, class_count, "label")
    blank_scores, label_scores = (
        input[..., blank],
        np.take_along_axis(input[:, :, :-1], label[:, None, :, None], 3)[..., 0],
    )
    log_alpha = np.full((batch_size, frame_count + 1, state_count), -np.inf)
    log_alpha[:, 0, 0] = 0
    for frame in range(frame_count):
        current = log_alpha[:, frame].copy()
        for state in range(1, state_count):
            current[:, state] = np.logaddexp(
                current[:, state], current[:, state - 1] + label_scores[:, frame, state - 1]
            )
        log_alpha[:, frame + 1] = current + blank_scores[:, frame]
    return np.asarray(-log_alpha[np.arange(batch_size), input_lengths, label_lengths], input.dtype)
