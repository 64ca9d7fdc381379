"""Winograd's method on tiles of 6x6: 36 products of transformed tiles do the work of 144 in F(4x4, 3x3).

The same tiles serve windows of 2, 4 and 5, and then give 5, 3 and 2 outputs along each side.
"""
