import numpy as np

from tests.oracle import Api, Raw, against_paddle, f32, i32, i64

CLASSIFICATION_LOSSES = """(
    [F.cross_entropy(x, c, w, ignore_index=2, reduction=r) for w in (None, v) for r in ('none', 'mean', 'sum')],
    [F.nll_loss(x, c, w, ignore_index=2, reduction='none') for w in (None, v)],
    F.softmax_with_cross_entropy(x * 50, c[:, None], return_softmax=True),
    F.label_smooth(x),
)"""
ELEMENTWISE_LOSSES = """(
    F.binary_cross_entropy(p, q), F.binary_cross_entropy_with_logits(x, q, reduction='none'), F.l1_loss(x, q),
    F.binary_cross_entropy_with_logits(x, q, pos_weight=p, reduction='none'), F.mse_loss(x, q), F.log_loss(p, q),
    [F.kl_div(x, q, r) for r in ('none', 'mean', 'sum', 'batchmean')], F.smooth_l1_loss(x, q, 'none', 0.7),
    F.sigmoid_focal_loss(x, q), F.margin_ranking_loss(x, p, q), F.soft_margin_loss(x, q), F.poisson_nll_loss(x, q),
    F.hinge_embedding_loss(x, q), F.square_error_cost(x, q), paddle.incubate.identity_loss(x, 'sum'),
)"""
BINARY_LABELS = f32(6, 1, low=0, high=1, then=np.round)
PROBABILITIES = f32(6, 4, low=0.1, high=1)

test_losses = against_paddle([
    Api(CLASSIFICATION_LOSSES, x=f32(9, 4, fixed=[1]), c=i64(9, high=4), v=f32(4, low=0, fixed=True), id="classes"),
    Api("[F.cross_entropy(x, y, soft_label=True, use_softmax=flag) for flag in (False, True)]",
        x=f32(6, 4, low=0.1, high=1, fixed=True), y=f32(6, 4, low=0, high=1, fixed=True)),
    Api("F.label_smooth(x, prior, 0.3)", x=f32(3, 4), prior=f32(1, 4)),
    Api("paddle.metric.accuracy(x, c, k=2)", x=f32(9, 4, fixed=True), c=i64(9, 1, high=4, fixed=True)),
    Api("F.nll_loss(x, c, reduction='none'), F.softmax_with_cross_entropy(x, c[:, None], axis=1)",
        x=f32(2, 4, 3, 3), c=i64(2, 3, 3, high=4)),
    Api("F.cross_entropy(x, c)", x=f32(2, 4), c=np.array([0, 4]), refused="label 4"),
    Api(ELEMENTWISE_LOSSES, x=f32(6, 1), p=f32(6, 1, low=0, high=1), q=f32(6, 1, low=0, high=1), id="pairs"),
    Api("F.kl_div(x, y, log_target=True)", x=f32(2, 3), y=f32(2, 3), only="pir"),
    Api("F.ctc_loss(x, c, frames, labels, reduction='none')", x=f32(7, 4, 5), c=i32(4, 3, low=1, high=3),
        frames=np.array([7, 5, 6, 1]), labels=np.array([3, 2, 0, 3])),
    Raw("cross_entropy", {"X": PROBABILITIES, "Label": i64(6, 1, high=4)}, outputs=["Y"], ignore_index=1),
    Raw("cross_entropy", {"X": PROBABILITIES, "Label": PROBABILITIES}, outputs=["Y"], soft_label=True),
    Raw("cross_entropy2", {"X": PROBABILITIES, "Label": i64(6, 1, high=4)}, outputs=["Y"],
        unfetched=["XShape", "MatchX"]),
    Raw("sigmoid_cross_entropy_with_logits", {"X": f32(6, 1), "Label": BINARY_LABELS}, normalize=True, ignore_index=0),
    Api("F.rnnt_loss(F.log_softmax(x), c, frames, labels, reduction='none')", x=f32(2, 5, 4, 3),
        c=i32(2, 3, low=1, high=3), frames=np.array([5, 3], "int32"), labels=np.array([3, 1], "int32")),
    Api("F.hsigmoid_loss(x, c, 6, w, b), F.hsigmoid_loss(x, c, 6, w, None, nodes, turns)", x=f32(3, 4, fixed=[1]),
        c=np.array([[0], [5], [3]]), w=f32(5, 4, fixed=True), b=f32(5, 1, fixed=True),
        nodes=np.array([[0, 2, -1], [0, 1, 4], [0, -1, -1]]), turns=np.array([[1, 0, -1], [0, 1, 1], [1, -1, -1]])),
    Raw("bpr_loss", {"X": f32(6, 4), "Label": i64(6, 1, high=4)}, outputs=["Y"]),
    Raw("hinge_loss", {"Logits": f32(6, 1), "Labels": BINARY_LABELS}, outputs=["Loss"]),
    Raw("modified_huber_loss", {"X": f32(6, 1), "Y": BINARY_LABELS}, unfetched=["IntermediateVal"]),
    Raw("rank_loss", {"Label": BINARY_LABELS, "Left": f32(6, 1), "Right": f32(6, 1)}),
])  # fmt: skip
