"""The module that `from_torch` gives: PyTorch's tree of weights, and graphs that read them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import groupby
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from corundum.ir.symbolic import example_of
from corundum.modes import GradientMode, modes
from corundum.nn import Module, Parameter
from corundum.nn.layer_weights import Use
from corundum.nn.parameter import lay_out_filters
from corundum.ops import asarray, from_dlpack
from corundum.pytorch.errors import UnsupportedModelError
from corundum.pytorch.layer_weights import layer_weights
from corundum.pytorch.signature import Signature
from corundum.pytorch.structure import describe, rebuild
from corundum.pytorch.variants import Situation, Variants
from corundum.tensor import Tensor
from corundum.tensor.dlpack import is_array

ROLES = PARAMETER, BUFFER, UNSAVED, ATTRIBUTE = "parameter", "buffer", "unsaved", "attribute"
"""The last is a tensor that is in no `state_dict`, and that `to` leaves alone in PyTorch."""


class Layout(NamedTuple):
    """The tree of a model. Modules and tensors are known by their numbers, so that one may have several places."""

    modules: list[list[Any]]
    """For each, its class's name, and `[name, module]` for each child. The first is the root."""
    tensors: list[list[list[Any]]]
    """For each, `[module, name, role]` for each of its places."""
    contrary: Sequence[list[Any]] = ()
    """For each module that overrides `train`: its number, and for each mode, the modules that it sets the other way."""

    def order(self) -> list[int]:
        """The modules, each after all that hold it. It lacks any that is unreachable, or holds itself."""
        waiting = Counter(child for _, children in self.modules for _, child in children)
        order = [] if waiting[0] else [0]
        for number in order:
            for _, child in self.modules[number][1]:
                waiting[child] -= 1
                order += [child] * (not waiting[child])
        return order


class Part(Module):
    """Holds what a submodule of the PyTorch model held. Only the whole model can be called."""

    _contrary: tuple[tuple["Part", ...], ...] = ()

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, int | float) and name != "training" and not name.startswith("_"):
            raise UnsupportedModelError(
                f"The settings of an imported {self._kind} are in its graph, so {name!r} would have no effect. "
                "Set it in PyTorch, and then import the model."
            )
        super().__setattr__(name, value)

    def train(self, mode: bool = True) -> Self:
        """It sets the modes that the PyTorch module's own `train` does, which may keep batch norms frozen."""
        super().train(mode)
        for part in self.modules() if self._contrary else ():
            if part.training != (wanted := mode != (part in self._contrary[mode])):
                part.training = wanted
        return self

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise UnsupportedModelError(f"This {self._kind} is part of an imported model. To call it, import it by itself.")

    def __len__(self) -> int:
        return len(self._own(Module))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return (child for _, child in self._own(Module))

    def __getitem__(self, key: int | str | slice) -> Any:
        """A child, as in a `Sequential`, a `ModuleList` or a `ModuleDict`."""
        return dict(self._own(Module))[key] if isinstance(key, str) else list(self)[key]

    def _heading(self) -> str:
        return self._kind

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {x.spec}" for name, x in self._own(Parameter))

    def __repr__(self) -> str:
        return self._kind + super().__repr__().removeprefix(type(self).__name__)


class _Tree:
    """It has slots, so that guards do not walk the layout. They find the modules and their tensors by themselves."""

    __slots__ = ("__weakref__", "layout", "order", "places")

    def __init__(self, layout: Layout) -> None:
        self.layout, self.order, self.places = layout, layout.order(), [places[0][:2] for places in layout.tensors]

    def __reduce__(self) -> Any:
        return _Tree, (self.layout,)


class ImportedModule(Part):
    """A PyTorch model as a corundum module, with the same `state_dict` keys, arguments and structure of results.

    Named tuples, dataclasses and transformers' outputs get a class of the same name and fields, and a cache is its
    public attributes. `cr.fit` takes a result's `logits`. Submodules are attributes and can be frozen. They cannot be
    called, replaced or given hooks, and their settings, such as a dropout's `p`, are fixed.

    Importing traces the example's arguments in both modes, and saving adds a batch of one and a text of one token. Any
    other kind of call, or mixture of modes, is traced when it comes. A saved or pickled module raises instead.
    """

    def __init__(self, layout: Layout, tensors: Sequence[Tensor], signature: Signature, variants: Variants) -> None:
        """Internal: `from_torch` and `load_model` make one."""
        super().__init__(layout.modules[0][0])
        self._tree, self._signature, self._variants = _Tree(layout), signature, variants
        parts = [self, *(Part(kind) for kind, _ in layout.modules[1:])]
        for tensor, places in zip(tensors, layout.tensors, strict=True):
            for number, name, role in places:
                if role == PARAMETER:
                    parts[number].register_parameter(name, tensor)
                else:
                    parts[number].register_buffer(name, tensor, persistent=role == BUFFER)
        for part, (_, children) in zip(parts, layout.modules, strict=True):
            for name, number in children:
                part.add_module(name, parts[number])
        for number, *contrary in layout.contrary:
            parts[number]._contrary = tuple(tuple(parts[each] for each in numbers) for numbers in contrary)
        self._arrange()

    @property
    def forward(self) -> Any:
        """It has the signature of the PyTorch model's."""
        function: Any = partial(ImportedModule._forward, self)
        function.__signature__, function.__self__ = self._signature.python, self
        return function

    def _forward(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        arguments = describe(self._signature.named(args, kwargs), leaves, is_array)
        parts = self._parts()
        tensors, weights = list(map(_as_tensor, leaves)), self._weights(parts)
        situation = situation_of(arguments, tensors, parts, weights)
        variant = self._variants.select(situation, tensors, [list(map(example_of, x.shape)) for x in tensors])
        inputs = [*tensors, *weights]
        if any(inputs[i] is x for i in variant.written for j, x in enumerate(tensors) if i != j):
            raise UnsupportedModelError(f"{self._kind} writes to a tensor that it is given twice. Pass a copy.")
        if any(i < len(leaves) and leaves[i] is not inputs[i] and inputs[i].device != "cpu" for i in variant.written):
            raise UnsupportedModelError(
                f"{self._kind} writes to an argument that is another library's array on a GPU, which corundum can only "
                "read. Pass cr.from_dlpack(array), and read that afterwards."
            )
        results, written = variant.graph(inputs, inputs[0].device if inputs else "cpu")
        for position, new in zip(variant.written, written, strict=True):
            with GradientMode(modes.gradients and position < len(tensors) and not _is_leaf(inputs[position])):
                inputs[position].copy_(new)
            if position < len(leaves) and not isinstance(leaves[position], Tensor):  # The graph was given a copy.
                np.from_dlpack(leaves[position])[...] = new.detach().numpy()
        return rebuild(variant.result, iter(results))

    def _parts(self) -> list[Any]:
        parts: list[Any] = [self, *[None] * (len(self._tree.layout.modules) - 1)]
        for parent in self._tree.order:
            for name, number in self._tree.layout.modules[parent][1]:
                parts[number] = child = vars(parts[parent]).get(name)
                if not isinstance(child, Part) or isinstance(child, ImportedModule) or child._hooks:
                    raise UnsupportedModelError(
                        f"The part {name!r} of an imported model has been replaced or given a hook, which its graph "
                        "cannot follow. Do that in PyTorch, and then import the model."
                    )
        return parts

    def _weights(self, parts: Sequence[Module]) -> list[Tensor]:
        for (first, own, _), *others in self._tree.layout.tensors:
            for number, name, _ in others:
                if vars(parts[number])[name] is not vars(parts[first])[own]:
                    raise UnsupportedModelError(f"The tensor {name!r} was tied to another when the model was imported.")
        return [getattr(parts[number], name) for number, name in self._tree.places]

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        weights = self._weights(self._parts())
        return [(weights[i], use) for i, use in {each for x in self._variants.known for each in layer_weights(x)}]

    def _arrange(self) -> None:
        for weight, use in self._layer_weights():
            if use is Use.FILTERS:
                lay_out_filters(weight)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graphs and the weights to one file, which `load_model` opens where there is no PyTorch."""
        self._write_model_file(path)

    def _write_model_file(self, path: str | PathLike[str]) -> None:
        import_module("corundum.pytorch.files").save_imported(self, path)

    def _design(self) -> dict[str, str]:
        return import_module("corundum.pytorch.files").design_of(self)  # type: ignore[no-any-return]

    def _designed_tensors(self) -> dict[str, Tensor]:
        parts = ((path, part) for path, part in self.named_modules(remove_duplicate=False) if isinstance(part, Part))
        return {f"{path}.{name}".removeprefix("."): x for path, part in parts for name, x in part._own_buffers()}


def modes_of(modules: Sequence[Any]) -> str:
    """A digit for each of corundum's or PyTorch's modules, which is 1 if it is training."""
    return "".join("01"[module.training] for module in modules)


def situation_of(arguments: Any, tensors: Sequence[Any], modules: Sequence[Any], weights: Sequence[Any]) -> Situation:
    """The tensors are corundum's or PyTorch's."""
    runs = [(_name(dtype), len(list(run))) for dtype, run in groupby(x.dtype for x in weights)]
    inputs = [[_name(x.dtype), x.ndim] for x in tensors]
    return Situation(arguments, inputs, modes_of(modules), [f"{x}*{n}" for x, n in runs])


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _as_tensor(item: Any) -> Tensor:
    return item if isinstance(item, Tensor) else asarray(item) if isinstance(item, np.ndarray) else from_dlpack(item)


def _is_leaf(tensor: Tensor) -> bool:
    return tensor.requires_grad and tensor.is_leaf
