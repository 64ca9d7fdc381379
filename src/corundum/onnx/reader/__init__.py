"""Reading an ONNX file as a module. Nothing here imports the package onnx."""
