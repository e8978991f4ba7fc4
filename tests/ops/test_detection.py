"""Detection ops against Paddle: boxes, counts, LoD and empty results."""

import numpy as np
import pytest

from oarlock.ops.families.detection.overlap import compute_iou, suppress_overlaps
from tests.oracle import Api, Raw, against_paddle, f32, f64, lod, weight

COUNTS = np.array([2, 0, 3], "int32")


def convert_to_corners(values):
    """Pairs of points as valid boxes, each at most half as wide as the value range."""
    top_left = values[..., :2]
    return np.concatenate([top_left, top_left + values[..., 2:] / 2], axis=-1)


def make_boxes(*shape, high=1.0, make_input=f32):
    return make_input(*shape, 4, low=0, high=high, then=convert_to_corners, fixed=[-1])


def make_scores(*shape, make_input=f32):
    return make_input(*shape, low=0, high=1)


def make_disjoint_detections(counts, class_count=3, box_count=6):
    """Disjoint boxes, of which `counts[image]` have a high score in each image."""
    disjoint_boxes = np.arange(box_count, dtype="float32")[:, None] * 10 + np.array([0, 0, 8, 8], "float32")
    values = np.full((len(counts), class_count, box_count), 0.01, "float32")
    for image, count in enumerate(counts):
        for index in range(count):
            values[image, 1 + index % (class_count - 1), index] = 0.6 + 0.1 * index
    return {"b": np.stack([disjoint_boxes] * len(counts)), "s": values}


def round_to_quarters(values):
    """A coarse grid produces duplicate, touching, empty and inverted boxes, and tied scores."""
    return np.round(values * 4) / 4


NMS_VARIANTS = """
    def nms(kind, outputs, **attrs):
        attrs = dict(score_threshold=0.3, nms_top_k=-1, keep_top_k=-1, nms_threshold=0.3) | attrs
        return op(kind, {"BBoxes": b, "Scores": s}, outputs, **attrs)
    [
        nms("multiclass_nms", ["Out"]),
        nms("multiclass_nms", ["Out"], nms_top_k=400, keep_top_k=75, normalized=False, background_label=-1),
        nms("multiclass_nms2", ["Out", "Index"], nms_top_k=7, nms_threshold=0.0, background_label=2),
        nms("multiclass_nms2", ["Out", "Index"], nms_threshold=0.9, nms_eta=0.9, keep_top_k=60),
        nms("multiclass_nms3", ["Out", "Index", "NmsRoisNum"], nms_threshold=0.6, keep_top_k=500),
        nms("multiclass_nms3", ["Out", "Index", "NmsRoisNum"], keep_top_k=0),
    ]
"""
PIR_NMS = "paddle._C_ops.multiclass_nms3(b, s, {}, 0.3, 50, 20, 0.4, False, 1.0, -1)"
MATRIX_NMS = """
    [
        paddle.vision.ops.matrix_nms(b, s, 0.3, 0.2, -1, -1, return_index=True),
        paddle.vision.ops.matrix_nms(b, s, 0.1, 0.3, 280, 30, True, 1.5, -1, normalized=False, return_index=True),
    ]
"""

test_suppression = against_paddle([
    Api(NMS_VARIANTS, id="dense boxes", b=make_boxes(2, 900, high=9), s=make_scores(2, 3, 900), only="legacy"),
    Api(NMS_VARIANTS, id="degenerate boxes and ties", b=f32(2, 90, 4, low=0, high=1, then=round_to_quarters, fixed=[2]),
        s=f32(2, 3, 90, low=0, high=1, then=round_to_quarters), only="legacy"),
    Api(NMS_VARIANTS, id="2, 0 and 3 objects", **make_disjoint_detections([2, 0, 3]), only="legacy"),
    Api(NMS_VARIANTS, id="no detections", **make_disjoint_detections([0, 0]), only="legacy"),
    Api(NMS_VARIANTS, id="a box for each class", b=lod(make_boxes(50, 3, high=5), [[0, 20, 20, 50]]),
        s=lod(make_scores(50, 3), [[0, 20, 20, 50]]), only="legacy"),
    Api(PIR_NMS.format(None), id="float64", b=make_boxes(2, 99, high=50, make_input=f64),
        s=make_scores(2, 4, 99, make_input=f64), only="pir"),
    Api(PIR_NMS.format(None), id="no detections", **make_disjoint_detections([0]), only="pir"),
    Api(PIR_NMS.format("n"), id="counts", b=make_boxes(5, 3, high=50), s=make_scores(5, 3), n=COUNTS, only="pir"),
    Api(PIR_NMS.format("n"), id="wrong counts", b=make_boxes(6, 3), s=make_scores(6, 3), n=COUNTS, only="pir",
        refused="counts"),
    Api(NMS_VARIANTS, id="no LoD", b=make_boxes(5, 3), s=make_scores(5, 3), only="legacy", refused="must have a LoD"),
    Api(MATRIX_NMS, id="matrix dense boxes", b=make_boxes(2, 400, high=9), s=make_scores(2, 3, 400)),
    Api(MATRIX_NMS, id="matrix 2, 0 and 3 objects", **make_disjoint_detections([2, 0, 3])),
    Api(MATRIX_NMS, id="matrix no detections", **make_disjoint_detections([0])),
    Api("[paddle.vision.ops.nms(x, 0.3) for x in (b, (b * 4).floor())], paddle.vision.ops.nms(b, 0.5, s)",
        b=make_boxes(300), s=make_scores(300)),
])  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
def test_suppress_overlaps_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    scale, threshold, offset = rng.choice([1, 20, 2000]), rng.choice([-0.1, 0, 0.3, 0.5, 0.9]), seed % 2
    boxes = convert_to_corners(rng.uniform(0, scale, (700, 4))).astype("float32")
    boxes = np.round(boxes) if scale > 1 else boxes
    boxes[::50] = boxes[::50, ::-1]
    labels = rng.integers(0, 2, len(boxes))
    expected = []
    for index, box in enumerate(boxes):
        same_label = [kept for kept in expected if labels[kept] == labels[index]]
        with np.errstate(all="ignore"):
            if np.all(compute_iou(boxes[same_label].T, box[:, None], offset) <= float(threshold)):
                expected.append(index)
    assert suppress_overlaps(boxes, float(threshold), labels=labels, offset=offset).tolist() == expected


test_anchors = against_paddle([
    Api("""
        prior = paddle.vision.ops.prior_box
        [
            prior(x, image, [4.0]),
            prior(x, image, [4.0, 8.0], [6.0, 12.0], [2.0, 0.5, 3.0], flip=True, clip=True, steps=[5.0, 7.0],
                offset=0.3),
            prior(x, image, [4.0], [9.0], [2.0, 1.0], [1.0, 2.0, 3.0, 4.0], min_max_aspect_ratios_order=True),
        ]
    """, id="prior_box", x=f32(1, 2, 3, 5), image=f32(1, 3, 20, 33)),
    Api("""
        def dense(**attrs):
            return op("density_prior_box", {"Input": x, "Image": image}, ["Boxes", "Variances"], variances=v, **attrs)
        def anchors(**attrs):
            return op("anchor_generator", {"Input": x}, ["Anchors", "Variances"], variances=v, **attrs)
        v = [0.1, 0.1, 0.2, 0.2]
        [
            dense(fixed_sizes=[8.0, 16.0], fixed_ratios=[1.0, 2.0], densities=[3, 2], clip=False),
            dense(fixed_sizes=[4.0], fixed_ratios=[0.5], densities=[3], step_w=12.0, step_h=6.0, flatten_to_2d=True),
            anchors(anchor_sizes=[32.0, 64.0], aspect_ratios=[0.5, 1.0, 2.0]),
            anchors(anchor_sizes=[20.0], aspect_ratios=[0.5, 0.3], stride=[4.0, 8.0], offset=0.25),
        ]
    """, id="density_prior_box and anchor_generator", x=f32(1, 2, 3, 5), image=f32(1, 3, 20, 33), only="legacy"),
    Raw("density_prior_box", {"Input": f32(1, 1, 41, 41), "Image": f32(1, 1, 82, 82)}, ["Boxes", "Variances"],
        densities=[2], fixed_sizes=[4.0], fixed_ratios=[1.0], variances=[1.0] * 4),
])  # fmt: skip

test_boxes = against_paddle([
    Api("""
        code = paddle.vision.ops.box_coder
        [
            [code(priors, variance, targets, "encode_center_size", normalized),
             code(priors, variance, deltas, "decode_center_size", normalized),
             code(priors, variance, deltas.transpose([1, 0, 2]), "decode_center_size", normalized, axis=1)]
            for variance, normalized in [(variances, True), ([0.1, 0.1, 0.2, 0.2], False)]
        ]
    """, id="box_coder", priors=make_boxes(5), variances=make_scores(5, 4), targets=make_boxes(3),
        deltas=f32(2, 5, 4, fixed=[2])),
    Raw("box_coder", {"PriorBox": lod(make_boxes(5), [[0, 2, 2, 5]]), "TargetBox": f32(5, 3, 4)}, ["OutputBox"],
        code_type="decode_center_size", axis=1),
    Raw("box_coder", {"PriorBox": make_boxes(4), "TargetBox": lod(make_boxes(5), [[0, 2, 2, 5]])}, ["OutputBox"]),
    Raw("box_clip",
        {"Input": lod(f32(5, 3, 4, low=-20, high=60), [[0, 2, 5]]), "ImInfo": [[[30.0, 45, 2], [40, 20, 0.7]]]},
        ["Output"]),
    Api("[op('iou_similarity', {'X': x, 'Y': y}, box_normalized=normalized) for normalized in (True, False)]",
        x=lod(make_boxes(5, high=4), [[0, 2, 5]]), y=make_boxes(7, high=4), only="legacy"),
    Raw("polygon_box_transform", {"Input": f32(2, 8, 3, 5)}, ["Output"]),
    Api("""
        yolo, anchors = paddle.vision.ops.yolo_box, [10, 13, 16, 30]
        [
            yolo(x[:, 2:], size, anchors, 3, 0.4, 8),
            yolo(x, size, anchors, 3, 0.5, 16, False, scale_x_y=1.05, iou_aware=True, iou_aware_factor=0.4),
        ]
    """, id="yolo_box", x=f32(2, 18, 3, 5, fixed=[1]), size=np.array([[48, 80], [100, 30]], "int32")),
])  # fmt: skip

RPN_INPUTS = {
    "s": make_scores(2, 3, 6, 7),
    "d": f32(2, 12, 6, 7, low=-1, high=1),
    "a": make_boxes(6, 7, 3, high=60),
    "v": make_scores(6, 7, 3, 4),
    "info": np.array([[50, 70, 2], [64, 48, 0.5]], "float32"),
}
FPN_LEVEL_LODS = [[[0, 2, 5]], [[0, 4, 6]]]

test_proposals = against_paddle([
    Api("""
        [
            paddle.vision.ops.generate_proposals(s, d, info[:, :2], a, v, *settings, return_rois_num=True)
            for settings in [(80, 20, 0.5, 4.0, 1.0, False), (200, -1, 0.7, 0.1, 0.9, True),
                (-1, 5, 0.0, 3.0, 1.0, True),
                             (50, 10, 0.5, 500.0, 1.0, False)]
        ]
    """, id="generate_proposals_v2", **RPN_INPUTS),
    Api("""
        inputs = {"Scores": s, "BboxDeltas": d, "ImInfo": info, "Anchors": a, "Variances": v}
        [
            op("generate_proposals", inputs, ["RpnRois", "RpnRoiProbs", "RpnRoisNum"], pre_nms_topN=90,
                post_nms_topN=30,
               nms_thresh=0.6, min_size=min_size, eta=1.0)
            for min_size in (0.0, 8.0, 70.0)
        ]
    """, id="generate_proposals", **RPN_INPUTS, only="legacy"),
    Api("[paddle.vision.ops.distribute_fpn_proposals(b, 2, 5, 4, 224, flag, rois_num=n) for flag in (True, False)]",
        b=make_boxes(40, high=700), n=np.array([15, 25], "int32")),
    Raw("distribute_fpn_proposals", {"FpnRois": lod(make_boxes(9, high=700), [[0, 4, 9]])},
        {"MultiFpnRois": 4, "RestoreIndex": 1}, min_level=2, max_level=5, refer_level=4, refer_scale=224),
    Raw("collect_fpn_proposals",
        {"MultiLevelRois": [lod(make_boxes(level_lod[0][-1]), level_lod) for level_lod in FPN_LEVEL_LODS],
         "MultiLevelScores": [lod(f32(level_lod[0][-1], 1, low=0, high=1, then=round_to_quarters), level_lod)
                              for level_lod in FPN_LEVEL_LODS]},
        ["FpnRois"], post_nms_topN=8),
    Raw("collect_fpn_proposals",
        {"MultiLevelRois": [make_boxes(5), make_boxes(6)], "MultiLevelScores": [make_scores(5, 1), make_scores(6, 1)],
         "MultiLevelRoIsNum": [np.array([2, 3], "int32"), np.array([4, 2], "int32")]},
        ["FpnRois", "RoisNum"], post_nms_topN=20),
    Raw("retinanet_detection_output",
        {"BBoxes": [f32(2, n, 4, low=-1, high=1) for n in (40, 10)], "Scores": [make_scores(2, n, 3) for n in (40, 10)],
         "Anchors": [make_boxes(n, high=60) for n in (40, 10)], "ImInfo": RPN_INPUTS["info"]},
        score_threshold=0.5, nms_top_k=25, nms_threshold=0.3, nms_eta=1.0, keep_top_k=20),
])  # fmt: skip

test_heads = against_paddle([
    Api("""
        best, index = paddle.topk(F.sigmoid(logits).flatten(1), 7, axis=-1)
        batch = paddle.arange(paddle.shape(best)[0]).unsqueeze(-1).tile([1, 7]).astype("int64")
        centre, size = paddle.split(b, 2, -1)
        corners = paddle.concat([centre - size / 2, centre + size / 2], -1) * shape.flip(1).tile([1, 2]).unsqueeze(1)
        chosen = paddle.gather_nd(corners, paddle.stack([batch, index // 3], -1))
        labels = (index % 3).unsqueeze(-1).astype("float32")
        paddle.concat([labels, best.unsqueeze(-1), chosen], -1).reshape([-1, 6])
    """, id="DETR", logits=f32(2, 20, 3), b=make_scores(2, 20, 4), shape=f32(2, 2, low=100, high=900)),
    Api("""
        vision = paddle.vision.ops
        rois, _, counts = vision.generate_proposals(s, d, info[:, :2], a, v, 60, 12, return_rois_num=True)
        levels, restore, level_counts = vision.distribute_fpn_proposals(rois, 2, 5, 3, 12, rois_num=counts)
        pooled = [vision.roi_align(d, *level, 2, 0.125, 0) for level in zip(levels, level_counts)]
        paddle.gather(paddle.concat(pooled), restore), level_counts
    """, id="R-CNN", **RPN_INPUTS),
])  # fmt: skip

ROI_ALIGN = """
    [
        paddle.vision.ops.roi_align(x, b - 3, n, (2, 3), 0.5, ratio, aligned)
        for ratio in (-1, 2) for aligned in (True, False)
    ]
"""

test_regions = against_paddle([
    Api(ROI_ALIGN, id="roi_align", x=f32(3, 4, 9, 11), b=make_boxes(5, high=24), n=COUNTS),
    Api(ROI_ALIGN, id="roi_align without boxes", x=f32(2, 4, 9, 11), b=make_boxes(0), n=np.zeros(2, "int32")),
    Api(ROI_ALIGN, id="roi_align wrong counts", x=f32(3, 4, 9, 11), b=make_boxes(6), n=COUNTS,
        refused="sum of RoisNum"),
    Api(ROI_ALIGN, id="roi_align huge coordinates", x=f32(3, 4, 9, 11), b=make_boxes(5, high=1e6), n=COUNTS,
        refused="ROIs coordinate"),
    Api("paddle.vision.ops.roi_pool(x, b - 3, n, (2, 3), 0.5), paddle.vision.ops.psroi_pool(x, b - 3, n, 2, 0.5)",
        x=f32(3, 8, 9, 11, fixed=[1]), b=make_boxes(30, high=28), n=COUNTS * 6, only="pir"),
    Api("""
        inputs, size = {"X": x, "ROIs": b}, {"pooled_height": 2, "pooled_width": 2}
        [
            op("roi_align", inputs, **size), op("roi_pool", inputs, ["Out"], ["Argmax"], **size),
            op("psroi_pool", inputs, output_channels=2, **size),
        ]
    """, id="regions by LoD", x=f32(3, 8, 9, 11), b=lod(make_boxes(5, high=9), [[0, 2, 2, 5]]), only="legacy"),
    Api("""
        conv = paddle.vision.ops.deform_conv2d
        [
            conv(x, offset, w, padding=1, deformable_groups=2, groups=2, mask=mask),
            conv(x[:, :2], offset[:, :18, :3, :2], w, stride=2, padding=[2, 1], dilation=2),
        ]
    """, id="deform_conv2d", x=f32(2, 4, 5, 6), offset=f32(2, 36, 5, 6), mask=make_scores(2, 18, 5, 6),
        w=weight(f32(6, 2, 3, 3))),
])  # fmt: skip
