"""`scan`, `cond` and `while_loop`. Eager calls trace their bodies too, so that they mean what compiled ones do."""
