"""Fused attention ops. Most exported models use separate matmul and softmax ops instead."""

import numpy as np

from oarlock.ops import Builder, Value, lowers
from oarlock.ops.families.windows import get_size


def _compute_attention(
    g: Builder, q: Value, k: Value, v: Value, scale: Value | float, mask: Value | None = None
) -> Value:
    """The operands and the result are [batch, token, head, feature]. `mask` is added to the scores."""
    scores = g.MatMul(g.transpose(q, [0, 2, 1, 3]), g.transpose(k, [0, 2, 3, 1])) * scale
    weights = g.Softmax(scores if mask is None else scores + mask, axis=-1)
    return g.transpose(g.MatMul(weights, g.transpose(v, [0, 2, 1, 3])), [0, 2, 1, 3])


@lowers("flash_attn", outputs=["out"], ignores=["fixed_seed_offset", "dropout", "rng_name", "return_softmax"])
def flash_attn(
    g: Builder, q: Value, k: Value, v: Value, attn_mask: Value | None = None, *, causal: bool = False
) -> Value:
    """Supports grouped-query attention. With `causal`, the last query attends to every key."""
    dtype = q.dtype
    q, k, v = (g.cast(operand, np.float32) for operand in (q, k, v))
    if q.shape[2] is None or q.shape[2] != k.shape[2]:
        key_head_indexes = g.arange(get_size(q, 2)) / (g.dim(q, 2) / g.dim(k, 2))
        k, v = g.Gather(k, key_head_indexes, axis=2), g.Gather(v, key_head_indexes, axis=2)
    mask = attn_mask and g.like(q, attn_mask)
    if causal:
        is_future_key = g.arange(g.dim(k, 1)) - g.unsqueeze(g.arange(g.dim(q, 1)), 1) > g.dim(k, 1) - g.dim(q, 1)
        mask = g.Where(is_future_key, g.like(q, -np.inf), mask or 0)
    return g.cast(_compute_attention(g, q, k, v, 1 / g.Sqrt(g.like(q, g.dim(q, 3))), mask), dtype)


@lowers("self_dp_attention", ignores=["head_number"])
def self_dp_attention(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    """`x` is [batch, token, query or key or value, head, feature]."""
    q, k, v = (g.Gather(x, index, axis=2) for index in range(3))
    return _compute_attention(g, q, k, v, alpha)
