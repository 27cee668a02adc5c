"""Inference without PyTorch: preprocessing, model execution, postprocessing and refinement."""
