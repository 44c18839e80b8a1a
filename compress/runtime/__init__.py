"""Runs a model folder with numpy, tokenizers and ONNX Runtime. Never imports torch."""
