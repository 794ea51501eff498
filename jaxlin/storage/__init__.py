"""Fits as safetensors files."""
