"""Matrix multiplication, factorisations and solvers."""
