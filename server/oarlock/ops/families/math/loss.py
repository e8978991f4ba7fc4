"""Losses and metrics, which some exported models compute in addition to their predictions."""

import math

import numpy as np

from oarlock.ops import Builder, Unsupported, Value, lowers
from oarlock.ops.families.activation import log_softmax
from oarlock.ops.families.numeric import count_reduced_elements, get_reduction_axes, reduce_mean, reduce_sum, softplus

IGNORE_INDEX = -100


def _reduce_losses(g: Builder, losses: Value, reduction: str) -> Value:
    match reduction:
        case "none":
            return losses
        case "sum":
            return reduce_sum(g, losses, get_reduction_axes(losses))
        case "mean":
            return reduce_mean(g, losses, get_reduction_axes(losses))
        case "batchmean":
            axes = get_reduction_axes(losses)
            return reduce_sum(g, losses, axes) / count_reduced_elements(g, losses, axes[:1])
    raise Unsupported(f"reduction must be 'none', 'sum', 'mean' or 'batchmean', got {reduction!r}")


def _prepare_labels(g: Builder, scores: Value, label: Value, axis: int, ignore_index: int) -> tuple[Value, Value]:
    """The range-checked labels with the rank of `scores`, and a mask of those that are not `ignore_index`."""
    label = g.cast(label if label.rank == scores.rank else g.unsqueeze(label, axis), np.int64)
    is_counted = ~g.Equal(label, ignore_index)
    return g.check_range(g.Where(is_counted, label, 0), 0, g.dim(scores, axis), "label"), is_counted


def _compute_cross_entropy(
    g: Builder, log_probabilities: Value, label: Value, axis: int, soft_label: bool, ignore_index: int
) -> Value:
    if soft_label:
        return -reduce_sum(g, label * log_probabilities, [axis], keepdims=True)
    classes, is_counted = _prepare_labels(g, log_probabilities, label, axis, ignore_index)
    return g.Where(is_counted, -g.GatherElements(log_probabilities, classes, axis=axis), 0)


def _compute_clipped_log(g: Builder, x: Value) -> Value:
    return g.Clip(g.Log(x), -1e20, 1e20)


@lowers("cross_entropy", "cross_entropy2", outputs=["Y"])
def cross_entropy(
    g: Builder, x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = IGNORE_INDEX
) -> Value:
    losses = _compute_cross_entropy(g, _compute_clipped_log(g, x), label, x.rank - 1, soft_label, ignore_index)
    return losses if label.rank == x.rank else g.squeeze(losses, x.rank - 1)


@lowers("softmax_with_cross_entropy", outputs=["Softmax", "Loss"], ignores=["numeric_stable_mode"])
def softmax_with_cross_entropy(
    g: Builder,
    logits: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = IGNORE_INDEX,
    axis: int = -1,
) -> tuple[Value, Value]:
    axis %= logits.rank
    if not use_softmax:
        return logits, _compute_cross_entropy(g, _compute_clipped_log(g, logits), label, axis, soft_label, ignore_index)
    losses = _compute_cross_entropy(g, log_softmax(g, logits, axis=axis), label, axis, soft_label, ignore_index)
    return g.Softmax(logits, axis=axis), losses


@lowers("nll_loss", outputs=["Out", "Total_weight"])
def nll_loss(
    g: Builder,
    x: Value,
    label: Value,
    weight: Value | None = None,
    *,
    ignore_index: int = IGNORE_INDEX,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    classes, is_counted = _prepare_labels(g, x, label, 1, ignore_index)
    weights = g.like(x, is_counted) if weight is None else g.Where(is_counted, g.Gather(weight, classes), 0)
    losses = g.squeeze(g.Where(is_counted, -g.GatherElements(x, classes, axis=1) * weights, 0), 1)
    total_weight = _reduce_losses(g, weights, "sum")
    if reduction != "mean":
        return _reduce_losses(g, losses, reduction), total_weight
    return _reduce_losses(g, losses, "sum") / g.Where(g.Equal(total_weight, 0), 1, total_weight), total_weight


@lowers("bce_loss")
def bce_loss(g: Builder, x: Value, label: Value) -> Value:
    return (label - 1) * g.Max(g.Log(1 - x), -100) - label * g.Max(g.Log(x), -100)


@lowers("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    g: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = IGNORE_INDEX,
    weighs_softplus: bool = False,
) -> Value:
    """Paddle 3 applies `pos_weight` to log(1 + exp(-x)), and Paddle 2 only to its log(1 + exp(-|x|)) term."""
    label = g.like(x, label)
    is_counted = ~g.Equal(label, ignore_index)
    linear, logarithm = (x, softplus(g, -x)) if weighs_softplus else (g.Relu(x), softplus(g, -g.Abs(x)))
    losses = linear - x * label + (logarithm if pos_weight is None else logarithm * pos_weight)
    losses = g.Where(is_counted, losses, 0)
    return losses / g.Max(_reduce_losses(g, g.like(x, is_counted), "sum"), 1e-5) if normalize else losses


@lowers("log_loss", outputs=["Loss"])
def log_loss(g: Builder, predicted: Value, labels: Value, *, epsilon: float) -> Value:
    return (labels - 1) * g.Log(1 - predicted + epsilon) - labels * g.Log(predicted + epsilon)


@lowers("kldiv_loss", outputs=["Loss"])
def kldiv_loss(g: Builder, x: Value, target: Value, *, reduction: str = "mean", log_target: bool = False) -> Value:
    if log_target:
        return _reduce_losses(g, g.Exp(target) * (target - x), reduction)
    return _reduce_losses(g, g.Where(target > 0, target * (g.Log(target) - x), 0), reduction)


def _compute_huber(g: Builder, residual: Value, delta: float) -> Value:
    return g.Where(g.Abs(residual) <= delta, residual * residual * 0.5, (g.Abs(residual) - delta / 2) * delta)


@lowers("huber_loss", outputs=["Out", "Residual"])
def huber_loss(g: Builder, x: Value, y: Value, *, delta: float) -> tuple[Value, Value]:
    residual = y - x
    return _compute_huber(g, residual, delta), residual


@lowers("modified_huber_loss")
def modified_huber_loss(g: Builder, x: Value, y: Value) -> Value:
    margin = x * (y * 2 - 1)
    hinge = g.Relu(1 - margin)
    return g.Where(margin < -1, margin * -4, hinge * hinge)


@lowers("hinge_loss", outputs=["Loss"])
def hinge_loss(g: Builder, logits: Value, labels: Value) -> Value:
    return g.Relu(1 - logits * (labels * 2 - 1))


@lowers("rank_loss", lod="left")
def rank_loss(g: Builder, label: Value, left: Value, right: Value) -> Value:
    return softplus(g, left - right) - label * (left - right)


@lowers("bpr_loss", outputs=["Y"])
def bpr_loss(g: Builder, x: Value, label: Value) -> Value:
    last_axis = x.rank - 1
    label_scores = g.GatherElements(x, g.check_range(label, 0, g.dim(x, last_axis), "label"), axis=last_axis)
    loss_sums = reduce_sum(g, softplus(g, x - label_scores), [last_axis], keepdims=True) - math.log(2)
    return loss_sums / (count_reduced_elements(g, x, [last_axis]) - 1)


@lowers(
    "hierarchical_sigmoid",
    outputs=["Out", "W_Out"],
    ignores=["is_sparse", "remote_prefetch", "trainer_id", "height_sections", "epmap", "table_names"],
)
def hierarchical_sigmoid(
    g: Builder,
    x: Value,
    w: Value,
    label: Value,
    bias: Value | None = None,
    path_table: Value | None = None,
    path_code: Value | None = None,
    *,
    num_classes: int = 2,
) -> tuple[Value, Value]:
    """A logistic loss at each node between a class and the root. As in Paddle, each padding node adds log 2."""
    if path_table is None or path_code is None:  # a complete binary tree, numbered as a heap
        leaves = g.check_range(g.reshape(label, [-1, 1]), 0, num_classes, "label") + num_classes
        ancestors = leaves / 2 ** np.arange((num_classes - 1).bit_length())
        path_table, path_code = ancestors / 2 - 1, g.Mod(ancestors, 2)
    path_mask = g.like(x, path_table >= 0)
    nodes = g.check_range(g.Max(path_table, 0), 0, g.dim(w, 0), "tree node")
    scores = reduce_sum(g, g.Gather(w, nodes) * g.unsqueeze(x, 1), [2])
    if bias is not None:
        scores = scores + g.Gather(g.flatten(bias), nodes)
    scores = g.Clip(scores, -40, 40) * path_mask
    return reduce_sum(g, softplus(g, scores) - scores * g.like(x, path_code), [1], keepdims=True), w


@lowers("identity_loss")
def identity_loss(g: Builder, x: Value, *, reduction: int = 1) -> Value:
    return _reduce_losses(g, x, ("sum", "mean", "none")[reduction])


@lowers("label_smooth")
def label_smooth(g: Builder, x: Value, prior_dist: Value | None = None, *, epsilon: float = 0.0) -> Value:
    prior = 1 / count_reduced_elements(g, x, [x.rank - 1]) if prior_dist is None else g.flatten(prior_dist)
    return x * (1 - epsilon) + prior * epsilon


@lowers("accuracy", outputs=["Accuracy", "Correct", "Total"], ignores=["Out"], lod=None)
def accuracy(g: Builder, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    matches = g.cast(g.Equal(indices, g.reshape(g.like(indices, label), [-1, 1])), np.float32)
    hits = g.ReduceMax(matches, [1], keepdims=0)
    correct_count, row_count = reduce_sum(g, hits, [0]), count_reduced_elements(g, hits, [0])
    return correct_count / g.Max(row_count, 1), g.cast(correct_count, np.int32), g.cast(row_count, np.int32)
