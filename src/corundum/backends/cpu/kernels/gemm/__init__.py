"""GEMM, `C[M, N] = A[M, K] @ B[K, N]`: the microkernel, and the blocking and packing around it.

M is called `rows`, N `columns`, and K `k_size`, because `k` is the kernel being built. B is packed in *panels* as wide
as the microkernel.
"""
