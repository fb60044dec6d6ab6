"""Tensors, and the functions on them."""
