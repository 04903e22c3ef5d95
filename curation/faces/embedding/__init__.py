"""Face embedders: dlib's descriptor and ONNX models."""
