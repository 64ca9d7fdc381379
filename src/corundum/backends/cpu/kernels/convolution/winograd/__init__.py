"""Winograd convolution on tiles of 6x6: in F(4x4, 3x3), 36 multiplications do the work of 144.

The same tiles serve windows of 2, 4 and 5, and then give 5, 3 and 2 outputs along each side. Each of the 36 positions
of a transformed tile is a *plane*, with a GEMM of its own.
"""
