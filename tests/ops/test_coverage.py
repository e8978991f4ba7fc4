"""Every registered op has a test against an independent reference."""

import pytest

from oarlock.ops.registry import get_definitions
from tests.oracle.coverage import exercised_ops
from tests.support.data import REPOSITORY

# Ops that Paddle cannot export and run, keyed by the file that tests them against another reference.
WITHOUT_ORACLE = {
    "ops/test_math_equivalents.py": """assert cos_sim diag fill fused_elementwise_add fused_elementwise_div
        fused_elementwise_mul fused_elementwise_sub fused_softmax_mask fused_softplus gaussian_random_batch_size_like
        isfinite merge_lod_tensor_infer one_hot rnn_memory_helper squared_l2_distance""",
    "ops/test_optimised.py": """batch_fc dequantize flash_attn fused_conv2d fused_conv3d fused_matmul fused_transpose
        inplace_abn quantize requantize rms_norm self_dp_attention space_to_depth sync_batch_norm""",
    "ops/test_recurrent.py": "lstm_unit lstmp multi_gru",
    "ops/test_selected_rows.py": "get_tensor_from_selected_rows merge_selected_rows",
    "ops/test_sequence.py": "sequence_topk_avg_pooling",
    "ops/test_tensor_shapes.py": """as_strided depend expand_as flatten memcpy_h2d pad2d pad_constant_like squeeze
        tensor_unfold unsqueeze view_dtype view_shape""",
    "passes/test_sequence_passes.py": "embedding_bags",
}


@pytest.mark.timeout(1200)  # on a cold cache, this test creates the exports of all the other tests
def test_every_built_in_op_has_oracle_case():
    exempt_ops = set(" ".join(WITHOUT_ORACLE.values()).split())
    built_in_ops = {  # other tests register custom ops
        name
        for name, variants in get_definitions().items()
        if any(definition.function.__module__.startswith("oarlock.") for definition in variants.values())
    }
    assert not sorted(built_in_ops - exercised_ops() - exempt_ops)


@pytest.mark.parametrize("file", WITHOUT_ORACLE)
def test_op_without_oracle_case_appears_in_listed_test_file(file):
    source = (REPOSITORY / "tests" / file).read_text(encoding="utf-8")
    assert not [op for op in WITHOUT_ORACLE[file].split() if op not in get_definitions() or f'"{op}"' not in source]
