"""Seeded random programs, run compiled and through the references.

PYTHONPATH=tests python -m compiler.random_graphs 0 20000
"""
