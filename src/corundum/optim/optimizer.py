"""What every optimizer has: groups of parameters with their settings, and state for each parameter."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from corundum.ir.dtypes import DType, compute_dtype, int64, is_floating
from corundum.ir.errors import DTypeError, GradientError, ShapeError
from corundum.jit import Hyperparameters, claiming, compile, outside_trace, set_before_trace
from corundum.jit.batches import with_gradients
from corundum.modes import unwatched
from corundum.ops import zeros_like
from corundum.primitives.elementwise.floats import FlushSubnormal
from corundum.tensor import Tensor, asarray, enable_grad, no_grad

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
"""Tensors, or groups: mappings with tensors under "params", and the settings that differ from the optimizer's."""

State: TypeAlias = tuple[Tensor | None, ...]
"""What a rule keeps for one parameter, with None for a term that is left out."""


def moment(parameter: Tensor) -> Tensor:
    """Zeros in the parameter's layout. In half precision a gradient's square would vanish, so those get float32."""
    return zeros_like(parameter, dtype=compute_dtype(parameter.dtype))


@compile(dynamic_axes={})
def _update(rule: Callable[..., None], rates: Any, rows: list[State]) -> None:
    with unwatched():
        for row in rows:
            rule(rates, *row)


class Optimizer:
    """The base of the update rules. A number in `param_groups` may change at any time, and no step compiles again.

    The exception is a change that turns a term, such as weight decay, on or off. The state of a half-precision
    parameter is float32.
    """

    _moments: ClassVar[tuple[str, ...]] = ()
    """The names in `state` whose tensors have their parameter's shape."""
    _rule: ClassVar[Callable[..., None]]
    """A static method that takes the rates, a parameter, its gradient and its state, and writes to them in place."""

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self.defaults = self._checked(dict(defaults))
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Hyperparameters] = []
        entries = self._listed(params)
        if not entries:
            raise ValueError(f"{self._name} was given no parameters. Has an earlier loop used up their iterator?")
        for group in entries if isinstance(entries[0], Mapping) else [{"params": entries}]:
            self.add_param_group(group)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _listed(self, params: Any) -> list[Any]:
        if isinstance(params, Tensor | Mapping | set | frozenset) or not isinstance(params, Iterable):
            raise TypeError(
                f"{self._name} takes a list of tensors, such as model.parameters(), not a {type(params).__name__}."
            )
        return list(params)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A group's settings in the form that the rule reads, or the error that says what is wrong with them."""
        return settings

    def _number(self, name: str, value: Any, below: float = math.inf) -> float:
        if not isinstance(value, Real):
            raise TypeError(f"{self._name}: {name} must be a number, not {value!r}.")
        if not 0 <= float(value) < below:
            limit = "finite" if below == math.inf else f"less than {below}"
            raise ValueError(f"{self._name}: {name} must be at least 0 and {limit}, not {value}.")
        return float(value)

    def _numbers(self, settings: dict[str, Any], *names: str, below: float = math.inf) -> dict[str, float]:
        return {name: self._number(name, settings[name], below) for name in names}

    def _betas(self, settings: dict[str, Any]) -> dict[str, tuple[float, ...]]:
        betas = settings["betas"]
        if not isinstance(betas, Sequence) or len(betas) != 2:
            raise ValueError(f"{self._name}: betas must be two numbers, not {betas!r}.")
        return {"betas": tuple(self._number("each of betas", beta, below=1) for beta in betas)}

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Also train `param_group["params"]`. Settings that the group leaves out are the optimizer's."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f"{self._name}: a group is a mapping with the key 'params', not {param_group!r:.80}.")
        given = param_group["params"]
        parameters = [given] if isinstance(given, Tensor) else self._listed(given)
        known = {id(parameter) for parameter in self._parameters()}
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{self._name} trains tensors, not a {type(parameter).__name__}.")
            if not is_floating(parameter.dtype):
                raise DTypeError(f"{self._name} trains floating-point tensors, not {parameter.spec}.")
            if not parameter.is_leaf:
                raise GradientError(f"{self._name}: {parameter.spec} was computed, so it never gets a grad. Detach it.")
            if id(parameter) in known:
                raise ValueError(f"{self._name} was given the parameter {parameter.spec} twice.")
            known.add(id(parameter))
        settings = self._checked({**self.defaults, **param_group, "params": parameters})
        self.param_groups = [*self.param_groups, Hyperparameters(settings)]

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. A parameter whose `grad` is None stays as it is in `step`; one with zeros may not."""
        for parameter in self._parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` is called first, and its result returned."""
        for number, group in enumerate(self.param_groups):
            if not isinstance(group, Hyperparameters):  # Converting it would lose later writes to the user's dict.
                raise TypeError(
                    f"{self._name}: param_groups[{number}] is a {type(group).__name__} that the optimizer did not "
                    f"make. Change a group with param_groups[{number}].update(...), and add one with add_param_group."
                )
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad(), claiming(writes=self._parameters()):
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def _step_group(self, group: Hyperparameters) -> None:
        rates: dict[DType, Any] = {}
        for batch in with_gradients(group["params"]):
            rows: defaultdict[DType, list[State]] = defaultdict(list)
            for parameter, grad in batch:
                dtype = compute_dtype(parameter.dtype)
                if dtype not in rates:
                    rates[dtype] = self._rates(group, dtype)
                rows[dtype].append((parameter, grad, *self._state(parameter, rates[dtype])))
            for dtype, alike in rows.items():
                _update(self._rule, rates[dtype], alike)

    def _rates(self, group: Hyperparameters, dtype: DType) -> Any:
        """The group's settings as the rule takes them, for parameters whose arithmetic is in `dtype`."""
        raise NotImplementedError(f"{self._name} defines no step method.")

    def _state(self, parameter: Tensor, rates: Any) -> State:
        raise NotImplementedError(f"{self._name} defines no step method.")

    def _kept(self, parameter: Tensor, name: str, make: Callable[[Tensor], Tensor] = moment) -> Tensor:
        """A tensor of the parameter's state. It is made outside any trace, so the first step is like the rest."""
        if parameter not in self.state:
            set_before_trace(self.state, parameter, {})
        if name not in self.state[parameter]:
            with outside_trace():
                initial = make(parameter)
            set_before_trace(self.state[parameter], name, initial)
        tensor: Tensor = self.state[parameter][name]
        if tensor._data.spec.device != parameter.device:  # The model has moved, and its state follows.
            with outside_trace():
                moved = make(parameter).copy_(tensor) if make is moment else tensor.to(parameter.device)
                tensor.data = moved
        return tensor

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state as they are now, with each parameter known by its number."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        with claiming(reads=[self.state, *numbers], exclusive=True):
            state = {
                number: {name: x.detach() if isinstance(x, Tensor) else deepcopy(x) for name, x in entry.items()}
                for parameter, number in numbers.items()
                if (entry := self.state.get(parameter))
            }
            groups = [{**group, "params": [numbers[x] for x in group["params"]]} for group in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, which may hold NumPy arrays. A failure changes nothing."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"{self._name}: an optimizer's state dict has the keys 'state' and 'param_groups'.")
        saved = state_dict["param_groups"]
        theirs, ours = ([len(group["params"]) for group in groups] for groups in (saved, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"{self._name} has groups of {ours} parameters, but the state dict has groups of {theirs}."
            )
        if missing := sorted({name for group in saved for name in self.defaults if name not in group}):
            raise ValueError(f"This is not the state dict of a {self._name}: it lacks {', '.join(missing)}.")
        pairs = zip(saved, self.param_groups, strict=True)
        settings = [self._checked({**group, "params": own["params"]}) for group, own in pairs]
        owners = dict(zip((number for group in saved for number in group["params"]), self._parameters(), strict=True))
        state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for number, entry in state_dict["state"].items():
            if number not in owners:
                raise ValueError(
                    f"{self._name}: the state dict has state for {number!r}, which is in none of its groups."
                )
            for name, value in entry.items():
                if value is not None:
                    state[owners[number]][name] = self._restored(owners[number], f"parameter {number}", name, value)
        for group, loaded in zip(self.param_groups, settings, strict=True):
            group.clear()
            group.update(loaded)
        self.state = state

    def _restored(self, parameter: Tensor, owner: str, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor | np.ndarray | np.generic):
            return deepcopy(value)
        tensor = Tensor(asarray(value, device=parameter.device))
        if name not in self._moments:
            return Tensor(tensor.astype(int64)) if name == "step" else tensor  # PyTorch counts in floats.
        if tensor.shape != parameter.shape:
            raise ShapeError(f"{self._name}: {owner} is {parameter.spec}, but its {name} is {tensor.spec}.")
        return moment(parameter).copy_(tensor)

    def __repr__(self) -> str:
        lines = [f"{self._name}("]
        for group in self.param_groups:
            settings = ", ".join(f"{name}={value!r}" for name, value in group.items() if name != "params")
            lines.append(f"  {len(group['params'])} parameters: {settings}")
        return "\n".join([*lines, ")"])


def counter(parameter: Tensor, start: int = 0) -> Tensor:
    return asarray(start, dtype=int64, device=parameter.device)


def descent_gradient(
    parameter: Tensor, grad: Tensor, weight_decay: Tensor | None = None, maximize: bool = False
) -> Tensor:
    """The gradient of what is minimised, L2 penalty included, in the parameter's compute dtype."""
    grad = grad.astype(compute_dtype(parameter.dtype))
    grad = -grad if maximize else grad
    return grad if weight_decay is None else grad + parameter * weight_decay


def decayed(state: Tensor, factor: Tensor) -> Tensor:
    """`state * factor`. Without a gradient, state would end among the subnormal numbers, which slow some CPUs."""
    return FlushSubnormal()(state * factor)


def blended(average: Tensor, grad: Tensor, beta: Tensor, *, squared: bool = False) -> Tensor:
    """The next running mean of `grad` or of its square. `beta` is float64, so that `1 - beta` keeps its digits."""
    share = grad * (1 - beta).astype(grad.dtype)
    return decayed(average, beta.astype(grad.dtype)) + (share * grad if squared else share)
