"""Internal: the vocabulary that every other floor shares: dtypes, specs, primitives, graphs and errors."""
