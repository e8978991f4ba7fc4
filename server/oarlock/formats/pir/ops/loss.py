"""Losses and metrics, which some exported models compute in addition to their predictions."""

from oarlock.formats.pir.row import Row

ROWS = {
    "accuracy": Row("accuracy", "Out Indices Label", "Accuracy Correct Total"),
    "auc": Row("auc", "Predict Label StatPos StatNeg InsTagWeight", "AUC StatPosOut StatNegOut"),
    "bce_loss": Row("bce_loss", "X Label"),
    "cross_entropy_with_softmax": Row("softmax_with_cross_entropy", "Logits Label", "Softmax Loss"),
    "hinge_loss": Row("hinge_loss", "Logits Labels", "Loss"),
    "hsigmoid_loss": Row("hierarchical_sigmoid", "X Label W Bias PathTable PathCode", "Out PreOut W_Out"),
    "huber_loss": Row("huber_loss", "X Y", "Out Residual"),
    "identity_loss": Row("identity_loss"),
    "kldiv_loss": Row("kldiv_loss", "X Target", "Loss"),
    "label_smooth": Row("label_smooth", "X PriorDist"),
    "log_loss": Row("log_loss", "Predicted Labels", "Loss"),
    "margin_cross_entropy": Row("margin_cross_entropy", "Logits Label", "Softmax Loss"),
    "nll_loss": Row("nll_loss", "X Label Weight", "Out Total_weight"),
    "sigmoid_cross_entropy_with_logits": Row(
        "sigmoid_cross_entropy_with_logits", "X Label pos_weight", add={"weighs_softplus": True}
    ),
    "warpctc": Row("warpctc", "Logits Label LogitsLength LabelLength", "Loss WarpCTCGrad"),
    "warprnnt": Row("warprnnt", "input label input_lengths label_lengths", "loss warprnntgrad"),
    "yolo_loss": Row("yolov3_loss", "X GTBox GTLabel GTScore", "Loss ObjectnessMask GTMatchMask"),
}
