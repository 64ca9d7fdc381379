"""The base class of layers and networks."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any, NamedTuple, Self

import numpy as np

from corundum.ir.dtypes import DType, as_dtype, bfloat16, float16, float32, float64, is_floating
from corundum.ir.errors import CorundumError, DTypeError, ShapeError
from corundum.jit import Versioned, claiming
from corundum.nn.blueprint import ModuleBlueprint, nodes_traced, note_call
from corundum.nn.hooks import Hook, RemovableHandle
from corundum.nn.layer_weights import Use
from corundum.nn.parameter import Parameter
from corundum.tensor import Tensor, asarray, no_grad
from corundum.tensor.views import unlink_if_stale


class StateError(CorundumError, RuntimeError):
    """A state dict does not fit the module that is to load it."""


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Versioned):
    """A function with state. Subclasses define `forward`, and assign parameters and other modules as attributes."""

    # All state lies in plain attributes, and the bookkeeping is immutable, so that a compiled step sees every change.
    training: bool = True
    _buffer_names: frozenset[str] = frozenset()
    _unsaved_names: frozenset[str] = frozenset()
    _exact_names: frozenset[str] = frozenset()  # The buffers whose dtype `to` leaves alone.
    _hooks: tuple[Hook, ...] = ()

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        """What a call of the module computes. Call the module itself, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method, so it cannot be called.")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        mark = nodes_traced()
        try:
            out = self._hooked(arguments, keywords) if self._hooks else self.forward(*arguments, **keywords)
        except (ShapeError, DTypeError) as error:
            self._name_the_layer(error)
            raise
        note_call(self, out, mark)
        return out

    def _hooked(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for hook in self._hooks:
            if hook.early:
                arguments, keywords = hook.before(self, arguments, keywords)
        out = self.forward(*arguments, **keywords)
        for hook in self._hooks:
            if not hook.early:
                out = hook.after(self, arguments, keywords, out)
        return out

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
        return RemovableHandle(self, Hook(hook, True, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
        return RemovableHandle(self, Hook(hook, False, with_kwargs), prepend)

    def _name_the_layer(self, error: Exception) -> None:
        """Begin the message with the innermost module that the error left, and that module's path from this one."""
        identity, heading, problem = vars(error).setdefault("_origin", (id(self), self._heading(), str(error)))
        for path, module in self.named_modules():
            if id(module) == identity:
                error.args = (f"{heading} at {path!r}: {problem}" if path else f"{heading}: {problem}",)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and would stop training if a {type(value).__name__} "
                "took its place. Assign an nn.Parameter, or write into it with copy_."
            )
        if name in self._buffer_names and not isinstance(value, Tensor | None):
            raise TypeError(f"{type(self).__name__}.{name} is a buffer, and cannot be a {type(value).__name__}.")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._buffer_names:
            self._buffer_names -= {name}
            self._unsaved_names -= {name}

    def add_module(self, name: str, module: "Module | None") -> None:
        """Make `module` the attribute `name`, as an assignment does."""
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Make `param` the attribute `name`, as an assignment does."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained, but follows `to` and, if `persistent`, is in the state dict."""
        self._register(name, tensor, Tensor)
        self._buffer_names |= {name}
        self._unsaved_names = self._unsaved_names - {name} if persistent else self._unsaved_names | {name}

    def _register(self, name: str, value: Any, kind: type) -> None:
        who = type(self).__name__
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"{who}: {name!r} cannot be a name, which is a string with no dot in it.")
        if not (value is None or isinstance(value, kind)):
            raise TypeError(f"{who}: {name!r} must be a {kind.__name__}, not a {type(value).__name__}.")
        if hasattr(self, name) and not (name in vars(self) and isinstance(vars(self)[name], (kind, type(None)))):
            raise ValueError(f"{who} already has an attribute {name!r}.")
        setattr(self, name, value)

    def _own(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [
            (name, x) for name, x in self._own(Tensor) if name in self._buffer_names and not isinstance(x, Parameter)
        ]

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Each module that is directly inside this one, with its name."""
        return _once_each(self._own(Module))

    def children(self) -> Iterator["Module"]:
        """The modules of `named_children`."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, "Module"]]:
        """This module and all those inside it, with their paths."""
        pending: list[tuple[str, Module]] = [(prefix, self)]
        seen = set()
        while pending:
            path, module = pending.pop()
            if not remove_duplicate or id(module) not in seen:
                seen.add(id(module))
                yield path, module
                pending += [(_joined(path, name), child) for name, child in reversed(module._own(Module))]

    def modules(self) -> Iterator["Module"]:
        """The modules of `named_modules`."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> "Module":
        """The module at a dotted path, such as "encoder.layers.0"."""
        module = self
        for name in target.split(".") if target else ():
            if not isinstance(child := vars(module).get(name), Module):
                raise AttributeError(f"{type(module).__name__} has no module {name!r}, on the way to {target!r}.")
            module = child
        return module

    def _members(
        self, own: Callable[["Module"], list[tuple[str, Any]]], prefix: str, recurse: bool, once: bool
    ) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]
        members = [(_joined(path, name), member) for path, module in modules for name, member in own(module)]
        return _once_each(members) if once else iter(members)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """A parameter that several layers share comes once, under its first name."""
        return self._members(lambda module: module._own(Parameter), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The tensors of `named_parameters`."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer, with its dotted name: its own, then with `recurse` those of the modules inside it."""
        return self._members(Module._own_buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors of `named_buffers`."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _own_state(self) -> list[tuple[str, Tensor]]:
        return [(name, x) for name, x in self._own(Parameter) + self._own_buffers() if name not in self._unsaved_names]

    def _state(self, prefix: str = "") -> dict[str, Tensor]:
        return dict(self._members(Module._own_state, prefix, recurse=True, once=False))

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and persistent buffers as they are now. Later training does not change the result.

        A write to an entry reaches the module, or raises if the module's tensor has changed since.
        """
        with claiming(reads=[*map(vars, self.modules()), *self._state().values()], exclusive=True):
            state = self._state()
            views = {id(tensor): tensor.detach() for tensor in state.values()}  # Tied names get one, so writes add up.
        return {name: views[id(tensor)] for name, tensor in state.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copy tensors or NumPy arrays into this module's, which keep their dtype. A failure changes nothing.

        Without `strict`, keys that only one side has are returned instead of raised.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict takes a mapping from names to tensors, not a {type(state_dict).__name__}."
            )
        state = self._state()
        # Weights that were published before batch norm counted its batches lack that key, and PyTorch lets them load.
        missing = [name for name in state if name not in state_dict and not name.endswith("num_batches_tracked")]
        unexpected = [name for name in state_dict if name not in state]
        unmatched = {"Missing": missing, "Unexpected": unexpected} if strict else {}
        problems = [f"{kind} keys: {', '.join(map(str, names))}." for kind, names in unmatched.items() if names]
        given = {name: state_dict[name] for name in state if name in state_dict}
        for name, value in given.items():
            if not isinstance(value, Tensor | np.ndarray | np.generic):
                problems.append(f"{name} is a {type(value).__name__}, not a tensor or a NumPy array.")
            elif value.shape != state[name].shape:
                problems.append(f"{name} has the shape {list(value.shape)}, not {list(state[name].shape)}.")
        if strict and missing:
            problems += _likely_causes(state_dict, missing[0])
        if problems:
            raise StateError("\n  ".join([f"This state dict does not fit {type(self).__name__}:", *problems]))
        with no_grad(), claiming(writes=state.values()):
            # Converted first: an array of an unknown dtype must raise before anything is written.
            values = {name: asarray(value, device=state[name].device).detach() for name, value in given.items()}
            for name, value in values.items():
                unlink_if_stale(state[name]).copy_(value)
        return UnmatchedKeys(missing, unexpected)

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Call `fn` on every module, the inner ones first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training`, which dropout and batch norm heed, here and in every module inside."""
        if not isinstance(mode, bool):
            raise TypeError(f"train takes True or False, not {mode!r}.")
        if self.training != mode:  # Any assignment makes compiled steps check their guards again.
            self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Say whether the parameters get gradients. `False` freezes them."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of the parameters, or without `set_to_none`, make them zero."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.zero_()

    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Move parameters, gradients and buffers to a device, or convert their floats: `to("cuda")`, `to(float64)`."""
        if dtype is None and not isinstance(device, str):
            device, dtype = None, device
        if dtype is not None and not is_floating(as_dtype(dtype)):
            raise DTypeError(f"{type(self).__name__}.to takes a floating-point dtype, not {as_dtype(dtype)}.")

        exact = {id(x) for module in self.modules() for name, x in module._own_buffers() if name in module._exact_names}

        def converted(x: Tensor) -> Tensor:
            moved = x.detach() if device is None else x.detach().to(device)
            return moved.astype(dtype) if dtype is not None and is_floating(x.dtype) and id(x) not in exact else moved

        for tensor in (*self.parameters(), *self.buffers()):
            grad, tensor.data = tensor.grad, converted(tensor)
            if grad is not None:
                tensor.grad = converted(grad)
        for module in self.modules():
            if device is not None:
                module._arrange()
            if dtype is not None:
                module._converted(as_dtype(dtype))
        return self

    def _converted(self, dtype: DType) -> None:
        """Follow `to` with what is no tensor of floats."""

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        """Those of its tensors that it multiplies by or looks up, for `quantize` to find without running it."""
        return ()

    @property
    def _stands_for(self) -> int:
        """The size of the parameter whose place it takes, if it does."""
        return 0

    def _design(self) -> dict[str, str]:
        """The metadata from which `load_model` builds a module like this one, if it can."""
        return {}

    def _designed_tensors(self) -> dict[str, Tensor]:
        """What that takes besides the state dict."""
        return {}

    def _arrange(self) -> None:
        """Lay this module's own parameters out as their device likes them."""

    def cuda(self) -> Self:
        """`to("cuda")`."""
        return self.to("cuda")

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(float64)

    def half(self) -> Self:
        """`to(float16)`."""
        return self.to(float16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return self.to(bfloat16)

    def blueprint(
        self, input_shape: Sequence[int], *more_shapes: Sequence[int], training: bool = False, dtype: Any = None
    ) -> ModuleBlueprint:
        """Plan this module for inputs of the given shapes, batch included, without running or changing it.

        With `training`, the plan is of training mode, and includes the gradients of the parameters that require one.
        `dtype` is the inputs', or a list with one for each; by default it is that of the first parameter.
        """
        return ModuleBlueprint(self, (input_shape, *more_shapes), training, dtype)

    def extra_repr(self) -> str:
        """The settings that `repr` shows: by default, the constructor's arguments that are kept under their names."""
        shown = []
        for name, declared in inspect.signature(type(self).__init__).parameters.items():
            value = vars(self).get(name, declared.default)
            if isinstance(declared.default, bool) and isinstance(value, Tensor | None):
                value = value is not None  # As `bias`, where a flag goes in and a parameter is kept.
            if isinstance(value, int | float | str | tuple | np.dtype | None) and not _is_default(value, declared):
                shown.append(f"{name}={value!r}" if isinstance(value, str) else f"{name}={value}")
        return ", ".join(shown)

    def _heading(self) -> str:
        settings = self.extra_repr()
        return f"{type(self).__name__}({settings})" if settings else type(self).__name__

    def _shown_members(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._own(Module)]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._shown_members()
        if not children:
            return f"{type(self).__name__}({settings})"
        body = "\n".join(filter(None, [settings, *children]))
        return f"{type(self).__name__}(\n{indent(body, '  ')}\n)"


def _likely_causes(state_dict: Mapping[str, Any], missing: str) -> Iterator[str]:
    """For the two usual mistakes: a whole checkpoint, and keys under the name of one of PyTorch's wrappers."""
    for key, value in state_dict.items():
        if isinstance(value, Mapping) and missing in value:
            yield f"This looks like a checkpoint. Pass its entry {key!r}."
    for prefix in ("module.", "_orig_mod."):
        if prefix + missing in state_dict:
            yield f"Its keys begin with {prefix!r}, which PyTorch's wrappers add. Take that off with removeprefix."


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _once_each(members: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, member in members:
        first.setdefault(id(member), (name, member))
    return iter(first.values())


def _is_default(value: Any, declared: inspect.Parameter) -> bool:
    """A tuple counts if each axis has the default."""
    entries = value if isinstance(value, tuple) and value else (value,)
    return all(type(entry) is type(declared.default) and entry == declared.default for entry in entries)
