"""Checkpoints: `prefix-symbol.json`, and a `prefix-0007.params` for each epoch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from corundum import ops
from corundum.ir.dtypes import Array
from corundum.mxnet.base import MXNetFormatError, PathLike, require
from corundum.mxnet.executor import Contexts, one_context
from corundum.mxnet.files.checkpoints import require_graph_beside
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.graph.runner import Runner
from corundum.mxnet.io import DataIter
from corundum.mxnet.ndarray import saving
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.symbol.symbol import Symbol, load

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]

T = TypeVar("T")


class BatchEndParam(NamedTuple):
    """What a callback is given after a batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: dict[str, Any] | None


def parameters_path(prefix: PathLike, epoch: int) -> str:
    return f"{prefix}-{epoch:04d}.params"


def write_parameters(path: PathLike, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
    kinds = ("arg", arg_params), ("aux", aux_params)
    saving.save(path, {f"{kind}:{name}": array for kind, arrays in kinds for name, array in arrays.items()})


def by_kind(arrays: Mapping[str, T] | list[T], source: str) -> tuple[dict[str, T], dict[str, T]]:
    """The arguments and the auxiliary states of a file. A name without a kind is an argument's."""
    if not isinstance(arrays, Mapping):
        if arrays:
            raise MXNetFormatError(f"{source} holds a list of arrays without names, not a model's parameters.")
        return {}, {}
    arguments = {name.removeprefix("arg:"): x for name, x in arrays.items() if not name.startswith("aux:")}
    return arguments, {name.removeprefix("aux:"): x for name, x in arrays.items() if name.startswith("aux:")}


def read_parameters(path: PathLike) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    return by_kind(saving.load(path), str(path))


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write the parameters of this epoch, and the graph unless it is None."""
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json", remove_amp_cast)
    write_parameters(parameters_path(prefix, epoch), arg_params, aux_params)


def load_params(prefix: PathLike, epoch: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """The arguments and the auxiliary states of this epoch."""
    return read_parameters(parameters_path(prefix, epoch))


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """The graph, the arguments and the auxiliary states."""
    graph, parameters = f"{prefix}-symbol.json", parameters_path(prefix, epoch)
    require_graph_beside(Path(parameters), Path(graph))
    return load(graph), *read_parameters(parameters)


class FeedForward:
    """The oldest way to predict with a checkpoint, which scripts such as MTCNN's use. To train, use `mod.Module`.

    Parameters that the graph has no use for are passed over, with or without `allow_extra_params`.
    """

    def __init__(
        self,
        symbol: Symbol,
        ctx: Contexts = None,
        *,
        numpy_batch_size: int = 128,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        self.symbol, self.arg_params, self.aux_params = symbol, arg_params, aux_params or {}
        self.numpy_batch_size, self._context, program = numpy_batch_size, one_context(ctx), GraphFunction(symbol.heads)
        given = {**self.arg_params, **self.aux_params}
        self._labels = program.labels
        names = [name for name in program.arguments + program.states if name not in ("data", *self._labels)]
        require(given.keys() >= set(names), f"The parameters lack {', '.join(sorted(set(names) - given.keys()))}.")
        self._runner = Runner(program, {name: given[name].copyto(self._context) for name in names})

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, ctx: Contexts = None, **kwargs: Any) -> Self:
        symbol, arguments, states = load_checkpoint(prefix, epoch)
        return cls(symbol, ctx, arg_params=arguments, aux_params=states, **kwargs)

    def predict(self, X: NDArray | Array | DataIter) -> Any:  # noqa: N803
        """The output for the samples or the iterator `X` as a NumPy array, or a list of them if there are several."""
        if isinstance(X, DataIter):
            X.reset()
            batches = [[out[: len(out) - (each.pad or 0)] for out in self._predict(each.data[0])] for each in X]
        else:
            size = self.numpy_batch_size
            batches = [self._predict(X[start : start + size]) for start in range(0, len(X), size)]
        outputs = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def _predict(self, batch: NDArray | Array) -> list[Array]:
        given = {"data": ops.asarray(np.asarray(batch, np.float32), device=self._context.device)}
        if self._labels:
            shapes = self._runner.program.infer({"data": given["data"].spec}).shapes
            given |= {name: ops.zeros(shapes[name], device=self._context.device) for name in self._labels}
        return [out.numpy() for out in self._runner.forward(given, training=False).outputs]
