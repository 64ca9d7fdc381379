"""Primitives with a `formula` for one element, which fuse with their neighbours."""
