"""Running trained models: the predictor, the feature cache, the triage network and ONNX export."""
