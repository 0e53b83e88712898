"""Runs the networks: with ONNX Runtime on a CPU, and with torch on CUDA."""
