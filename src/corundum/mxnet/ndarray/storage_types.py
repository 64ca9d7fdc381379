"""What sparse storage changes in a call. Sparse arrays are dense inside, so that is little but their label."""

from collections.abc import Sequence

from corundum import ops
from corundum.mxnet.registry import Attributes, Operator
from corundum.tensor import Tensor

_KEEP_ZEROS = frozenset(
    (
        *("abs", "sign", "round", "rint", "ceil", "floor", "trunc", "fix", "negative", "relu", "zeros_like"),
        *("square", "sqrt", "cbrt", "expm1", "log1p", "degrees", "radians"),
        *("sin", "tan", "arcsin", "arctan", "sinh", "tanh", "arcsinh", "arctanh"),
    )
)

SPARSE_OPERATORS = (
    *sorted(_KEEP_ZEROS),
    *("elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div", "add_n", "clip", "where", "stop_gradient"),
    *("broadcast_add", "broadcast_sub", "broadcast_mul", "broadcast_div", "sum", "mean", "norm", "dot"),
    *("cast_storage", "concat", "slice", "Embedding", "sgd_update", "sgd_mom_update", "adam_update", "ftrl_update"),
)
"""Those that are also in `mx.nd.sparse`."""


def result_stype(entry: Operator, stypes: Sequence[str], attributes: Attributes) -> str:
    """The storage type that MXNet gives the results of a call whose inputs have these."""
    name, sparse = entry.name, set(stypes) - {"default"}
    if name == "cast_storage":
        return str(attributes.stype)
    if len(sparse) != 1:
        return "default"
    if name == "dot":
        return _of_dot(*stypes, attributes=attributes)
    alike = "default" not in stypes
    keeps = (
        name in _KEEP_ZEROS
        or name in ("identity", "elemwise_mul", "_mul_scalar", "_div_scalar", "_sparse_retain")
        or (name == "clip" and attributes.a_min <= 0 <= attributes.a_max)
        or (name in ("elemwise_add", "elemwise_sub", "broadcast_add", "broadcast_sub", "broadcast_mul") and alike)
        or (name == "add_n" and alike and stypes[0] == "row_sparse")
        or (name in ("broadcast_mul", "broadcast_div") and list(stypes) == ["csr", "default"])
        or (name == "slice" and stypes[0] == "csr" and set(attributes.step) <= {None, 1})
        or (name == "Concat" and alike and stypes[0] == "csr" and attributes.dim == 0)
    )
    if name.endswith("_update"):
        return stypes[0]
    return sparse.pop() if keeps else "default"


def _of_dot(*stypes: str, attributes: Attributes) -> str:
    if attributes.forward_stype is not None:
        return str(attributes.forward_stype)
    if attributes.transpose_b:
        return "default"
    if attributes.transpose_a:
        return "row_sparse" if stypes[0] == "csr" else "default"
    return "csr" if stypes == ("default", "csr") else "default"


def updates_lazily(entry: Operator, stypes: Sequence[str], attributes: Attributes) -> bool:
    """Whether this is an optimizer's step that leaves alone the rows which its sparse gradient lacks."""
    return list(stypes[1:2]) == ["row_sparse"] and getattr(attributes, "lazy_update", entry.name == "ftrl_update")


def present_rows(x: Tensor) -> Tensor:
    """For each row, whether it holds anything but zeros. It broadcasts with `x`."""
    return x.any(range(1, x.ndim), keepdims=True)


def keep_absent_rows(before: Sequence[Tensor], inputs: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """Undo an update of `(weight, grad, *states)` in the rows that the gradient lacks, and return the new weight."""
    present = present_rows(before[1])
    for state, old in zip(inputs[2:], before[2:], strict=True):
        state.copy_(ops.where(present, state, old))
    return [ops.where(present, results[0], before[0])]
