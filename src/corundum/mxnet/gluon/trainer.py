"""`Trainer`: an optimizer for a block's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from corundum.mxnet import kvstore as stores
from corundum.mxnet import ndarray
from corundum.mxnet.base import MXNetError, PathLike
from corundum.mxnet.gluon.parameter import Parameter
from corundum.mxnet.modes import entered
from corundum.mxnet.module.optimizer_states import load_states, save_states
from corundum.mxnet.ndarray.gradients import GradientLeaf
from corundum.mxnet.optimizer import Optimizer, Updater, create
from corundum.wording import some_of


def _is_fresh(array: ndarray.NDArray) -> bool:
    return isinstance(array._edge, GradientLeaf) and array._edge.fresh


class Trainer:
    """Updates `params` by `optimizer`: one of `mx.optimizer`, or its name with its arguments in `optimizer_params`.

    A gradient that no `backward` has renewed is an `MXNetError`. Several contexts must be of one device, and their
    parts of a batch run one after another.
    """

    def __init__(
        self,
        params: Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        listed = [params[name] for name in sorted(params)] if isinstance(params, Mapping) else params
        if not isinstance(listed, list | tuple) or not all(isinstance(each, Parameter) for each in listed):
            raise ValueError(f"Trainer takes parameters, as net.collect_params() gives them, not {params!r:.60}.")
        if isinstance(optimizer, Optimizer) and optimizer_params:
            raise ValueError("optimizer_params is for an optimizer that is given by its name.")
        if not isinstance(kvstore, stores.KVStore | None):
            stores.create(kvstore)
        self._params = list(listed)
        self._updater = Updater(create(optimizer, **(optimizer_params or {})))
        self.optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self.optimizer.rescale_grad

    @property
    def optimizer(self) -> Optimizer:
        return self._updater.optimizer

    _optimizer = optimizer  # Scripts from before 1.5 have no other way to it.

    @property
    def learning_rate(self) -> float:
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self.optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """`allreduce_grads`, and then `update`."""
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad)

    @entered(recording=False)
    def allreduce_grads(self) -> None:
        """Replace the gradients of a parameter that has several contexts by their sum."""
        for each in self._params:
            if each.grad_req != "null" and len(each._arrays) > 1:
                total = ndarray.add_n(*each.list_grad())
                for gradient in each.list_grad():
                    gradient.write(total.tensor)

    @entered(recording=False)
    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take one step, with the gradients divided by `batch_size`.

        A parameter that no `backward` has reached since the last step is an error, or with `ignore_stale_grad` stays.
        """
        trained = {index: each for index, each in enumerate(self._params) if each.grad_req != "null"}
        stale = [each.name for each in trained.values() if not (each._arrays and all(map(_is_fresh, each._arrays)))]
        if stale and not ignore_stale_grad:
            raise MXNetError(
                f"No backward pass has reached {some_of(stale)} since the last step. If the model is meant to use only "
                "some of its parameters, call step with ignore_stale_grad=True."
            )
        self.optimizer.rescale_grad = self._scale / batch_size
        for index, each in trained.items():
            if any(map(_is_fresh, each._arrays)):
                first, *copies = each.list_data()
                self._updater(index, first.grad, first)
                for array in copies:
                    array.write(first.tensor)
                for array in each._arrays:
                    array._edge.fresh = False

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's states and its learning rate."""
        save_states(fname, self._updater, list(map(str, range(len(self._params)))), lr=repr(float(self.optimizer.lr)))

    def load_states(self, fname: PathLike) -> None:
        """Read what `save_states` wrote for the same parameters and optimizer. MXNet's files are refused."""
        notes = load_states(fname, self._updater, {str(i): each._array() for i, each in enumerate(self._params)})
        self.optimizer.lr = float(notes.get("lr", self.optimizer.lr))
