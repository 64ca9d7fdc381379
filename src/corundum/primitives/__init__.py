"""Internal: one class per primitive: its shape rule, NumPy reference, gradient, kind and test samples."""
