"""The sweep: every compiled function of NumPy, SciPy and tensors, on awkward inputs, against its reference."""
