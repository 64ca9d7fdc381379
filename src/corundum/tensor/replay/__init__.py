"""Record and replay: a small eager call that keeps coming becomes straight-line calls of NumPy, behind a guard."""
