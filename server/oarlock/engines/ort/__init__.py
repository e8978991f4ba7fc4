"""ONNX Runtime, the reference engine: it computes in real int64 and float64, and is cheap to call."""
