"""Stage 6: the ONNX file, and the web app made from it."""
