"""Recurrent layers, decoders and ops on LoD sequences."""

from oarlock.formats.pir.row import Row, make_same_name_rows

ROWS = {
    **make_same_name_rows("im2sequence lod_reset sequence_expand", "X Y"),
    "beam_search": Row("beam_search", "pre_ids pre_scores ids scores", "selected_ids selected_scores parent_idx"),
    "beam_search_decode": Row("beam_search_decode", "Ids Scores", "SentenceIds SentenceScores"),
    "crf_decoding": Row("crf_decoding", "Emission Transition Label Length", "ViterbiPath"),
    "ctc_align": Row("ctc_align", "Input InputLength", "Output OutputLength"),
    "cvm": Row("cvm", "X CVM", "Y"),
    "edit_distance": Row("edit_distance", "Hyps Refs HypsLength RefsLength", "SequenceNum Out"),
    "gather_tree": Row("gather_tree", "Ids Parents"),
    "gru": Row("gru", "Input H0 Weight Bias", "BatchGate BatchResetHiddenPrev BatchHidden Hidden", attrs="-is_test"),
    "gru_unit": Row("gru_unit", "Input HiddenPrev Weight Bias", "Gate ResetHiddenPrev Hidden"),
    "lstm": Row("lstm", "Input H0 C0 Weight Bias", "Hidden Cell BatchGate BatchCellPreAct"),
    "match_matrix_tensor": Row("match_matrix_tensor", "X Y W", "Out Tmp"),
    "rnn": Row("rnn", "Input PreState WeightList SequenceLength _", "Out _ State _", mutated_index=None),
    "row_conv": Row("row_conv", "X Filter"),
    "sequence_conv": Row(
        "sequence_conv",
        "X PaddingData Filter",
        attrs="context_length>contextLength context_start>contextStart context_stride>contextStride "
        "padding_trainable>paddingTrainable",
    ),
    "sequence_mask": Row("sequence_mask", "X @maxlen", "Y"),
    "sequence_pool": Row("sequence_pool", "X", "Out MaxIndex"),
    "sequence_softmax": Row("sequence_softmax"),
    "viterbi_decode": Row("viterbi_decode", "Input Transition Length", "Scores Path"),
}
