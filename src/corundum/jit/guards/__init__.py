"""Guards: the checks that decide whether a cached trace is still valid for a call."""
