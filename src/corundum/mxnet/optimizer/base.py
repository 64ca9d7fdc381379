"""What every optimizer has: a learning rate and a weight decay for each parameter, and a count of its updates."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from corundum.mxnet.base import require
from corundum.mxnet.catalog import Catalog
from corundum.mxnet.lr_scheduler import LRScheduler
from corundum.mxnet.ndarray import NDArray


class Optimizer:
    """The base of optimizers. A subclass overrides `create_state` and `update`.

    Parameters are known by an index, whose name `param_idx2name` gives. Named ones decay only if they end in `_weight`
    or `_gamma`. The variables of `sym` may carry `lr_mult` and `wd_mult`, as do Gluon's parameters in `param_dict`.
    `multi_precision` keeps a float32 copy of each float16 weight.
    """

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.lr, self.lr_scheduler = 0.01 if learning_rate is None else learning_rate, lr_scheduler
        self.wd, self.rescale_grad, self.clip_gradient = wd, rescale_grad, clip_gradient
        self.multi_precision = multi_precision
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = dict(param_dict or {})
        self.num_update = self.begin_num_update = begin_num_update
        self._index_update_count: dict[Hashable, int] = {}
        self._variable_attributes: dict[str, dict[str, str]] = {} if sym is None else sym.attr_dict()
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type) -> type:
        return register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        return create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        require(self.lr_scheduler is None, "The learning rate cannot be set while an lr_scheduler gives it.")
        self.lr = lr

    def _declared(self, key: str) -> dict[Any, float]:
        return {name: float(found[key]) for name, found in self._variable_attributes.items() if key in found}

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Give parameters, by name or by index, factors on the learning rate. They win over the symbol's."""
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Give parameters, by name or by index, factors on the weight decay. They win over the symbol's."""
        spared: dict[Any, float] = {
            name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))
        }
        self.wd_mult = spared | self._declared("__wd_mult__") | dict(args_wd_mult)

    # MXNet's scripts call the next three from their own subclasses, underscores and all.

    def _update_count(self, index: Hashable) -> None:
        self._index_update_count[index] = self._index_update_count.get(index, self.begin_num_update) + 1
        self.num_update = max(self.num_update, self._index_update_count[index])

    def _get_lr(self, index: Hashable) -> float:
        return self.learning_rate * self._factor("lr_mult", index)

    def _get_wd(self, index: Hashable) -> float:
        return self.wd * self._factor("wd_mult", index)

    def _factor(self, name: str, index: Hashable) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], name))
        factors: Mapping[Any, float] = getattr(self, name)
        return factors.get(index, factors.get(self.idx2name.get(index), 1.0))

    def create_state(self, index: Hashable, weight: NDArray) -> Any:
        """What `update` keeps for this parameter: None, an array, or a tuple of them."""
        return None

    def update(self, index: Hashable, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Take one step, writing to `weight` and `state`."""
        raise NotImplementedError(f"{type(self).__name__} defines no update method.")

    def _keeps_copy(self, weight: NDArray) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def create_state_multi_precision(self, index: Hashable, weight: NDArray) -> Any:
        """`create_state`, after the weight's float32 copy if `multi_precision` calls for one."""
        if not self._keeps_copy(weight):
            return self.create_state(index, weight)
        copy = weight.astype(np.float32)
        return copy, self.create_state(index, copy)

    def update_multi_precision(self, index: Hashable, weight: NDArray, grad: NDArray, state: Any) -> None:
        """`update`, with the state from `create_state_multi_precision`."""
        if self._keeps_copy(weight):
            self.update(index, state[0], grad.astype(np.float32), state[1])
            state[0].copyto(weight)
        else:
            self.update(index, weight, grad, state)


_catalog = Catalog(Optimizer, "optimizer")
register, create = _catalog.register, _catalog.create


class Updater:
    """An optimizer with the states of its parameters, which it makes on first use."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Hashable, Any] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update one parameter, or given three lists, each of several."""
        rows = zip(index, grad, weight, strict=True) if isinstance(index, list | tuple) else [(index, grad, weight)]
        for key, gradient, parameter in rows:
            if key not in self.states:
                self.states[key] = self.optimizer.create_state_multi_precision(key, parameter)
            self.optimizer.update_multi_precision(key, parameter, gradient, self.states[key])


def get_updater(optimizer: Optimizer) -> Updater:
    """A function of `(index, grad, weight)` that applies `optimizer`, and keeps its states."""
    return Updater(optimizer)
