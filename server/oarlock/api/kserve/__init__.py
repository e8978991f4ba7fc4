"""The Open Inference (KServe v2) protocol."""
