"""Boxes, anchors and regions of interest."""

from oarlock.formats.pir.row import Row

ROWS = {
    "anchor_generator": Row("anchor_generator", "Input", "Anchors Variances"),
    "bipartite_match": Row("bipartite_match", "DistMat", "ColToRowMatchIndices ColToRowMatchDist"),
    "box_clip": Row("box_clip", "Input ImInfo", "Output"),
    "box_coder": Row("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox"),
    "collect_fpn_proposals": Row(
        "collect_fpn_proposals",
        "MultiLevelRois MultiLevelScores MultiLevelRoIsNum",
        "FpnRois RoisNum",
        "post_nms_topn>post_nms_topN",
    ),
    "distribute_fpn_proposals": Row(
        "distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois MultiLevelRoIsNum RestoreIndex"
    ),
    "generate_proposals": Row(
        "generate_proposals_v2",
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
        "pre_nms_top_n>pre_nms_topN post_nms_top_n>post_nms_topN",
    ),
    "matrix_nms": Row("matrix_nms", "BBoxes Scores", "Out Index RoisNum"),
    "multiclass_nms3": Row("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum"),
    "nms": Row("nms", "Boxes", "KeepBoxesIdxs", "threshold>iou_threshold"),
    "prior_box": Row("prior_box", "Input Image", "Boxes Variances"),
    "psroi_pool": Row("psroi_pool", "X ROIs RoisNum"),
    "roi_align": Row("roi_align", "X ROIs RoisNum"),
    "roi_pool": Row("roi_pool", "X ROIs RoisNum", "Out Argmax"),
    "yolo_box": Row("yolo_box", "X ImgSize", "Boxes Scores"),
}
