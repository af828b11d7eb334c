"""The command `python -m keel_torch.onnx`. Only it needs the packages onnx and onnxruntime."""
