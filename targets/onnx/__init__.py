"""ONNX, as an export and a back end."""
