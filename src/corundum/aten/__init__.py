"""Internal: PyTorch's ATen operators, as functions of corundum's tensors. Nothing here imports PyTorch.

`OPERATORS` is keyed by overload, as "add.Tensor" or "relu.default". A function takes the arguments of its schema:
tensors, Python's numbers (which may be symbolic), bools, strings, None, lists of those, corundum's dtypes, and strings
for a device, a layout or a memory format. It runs eagerly or in a trace, and the tape differentiates it. For arguments
that it cannot do, it raises `UnsupportedOperatorError`. One that needs a tensor's values for a shape or for a
Python number runs eagerly, and raises `TraceError` in a trace.

**Aliasing.** An in-place operator gives its first argument a new value, and returns it. If that is a view, the write
reaches the tensors that it is a view of. But reading a view gives a snapshot, so a caller must functionalise a graph

- that reads a view after a write to its base, or to another view of that base: it would see the old values;
- that writes to such a view, or through `expand`, `diagonal`, `unfold` or `as_strided`: that raises `ValueError`.

`squeeze_`, `unsqueeze_`, `t_`, `transpose_` and `detach_` return a view, and leave their argument as it is.

**Strides** are the compiler's to choose, so memory formats are ignored and no operator tells a stride. `as_strided` and
`as_strided_scatter` need those that PyTorch gave their first argument, as `self_stride=` and `self_offset=`.
"""

from corundum.aten import (  # noqa: F401 - each family enters its operators in the table.
    activations,
    arithmetic,
    attention,
    conversions,
    convolution,
    creation,
    embeddings,
    gradients,
    in_place,
    indexing,
    linear_algebra,
    losses,
    manipulation,
    normalization,
    ordering,
    pooling,
    products,
    queries,
    recurrent,
    reductions,
    resizing,
    sampling,
    scattering,
    unary,
    views,
)
from corundum.aten.table import OPERATORS, UnsupportedOperatorError

in_place.enter_variants()

__all__ = ["OPERATORS", "UnsupportedOperatorError"]
