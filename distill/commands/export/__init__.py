"""`decoct export`: writes a trained model as a folder for ONNX Runtime or for transformers."""
