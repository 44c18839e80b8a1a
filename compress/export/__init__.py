"""Writes what ships: the ONNX graph and the model folder."""
