"""Conversions between floats and small integers, and the products of those."""
