"""PyTorch, the GPU engine. It interprets the regions' ONNX graphs, so no Paddle op is defined a second time."""
