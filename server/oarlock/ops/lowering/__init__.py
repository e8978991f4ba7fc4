"""Lowering of ops to ONNX nodes, with type inference and constant propagation."""
