"""Export of a finished run to a validated ONNX file."""
