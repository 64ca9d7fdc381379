"""Winograd's F(4x4, 3x3): 36 products of transformed tiles do the work of 144."""
