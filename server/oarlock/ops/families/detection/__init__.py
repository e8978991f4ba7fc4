"""Object detection ops: anchors, box decoding, non-maximum suppression and RoI pooling."""
