"""Primitives that rearrange, select and join elements."""
