"""The CuPy executor: fused kernels through NVRTC, cuBLAS for products, and control flow on the host."""
