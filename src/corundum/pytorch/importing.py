"""`from_torch`: which variants of a model are captured when, and the module that holds them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import numpy as np
import torch

from corundum.ir.errors import ShapeError
from corundum.nn import Parameter
from corundum.pytorch.capture import capture
from corundum.pytorch.errors import UnsupportedModelError
from corundum.pytorch.module import PARAMETER, ImportedModule, modes_of, situation_of
from corundum.pytorch.signature import Signature
from corundum.pytorch.structure import describe
from corundum.pytorch.support import objection_to
from corundum.pytorch.tensors import borrowed, copied
from corundum.pytorch.tree import ModelTree
from corundum.pytorch.variants import Shapes, Situation, Variant, Variants
from corundum.tensor import Tensor

_MOST_TEXTS = 2


class _Shaped(NamedTuple):
    shape: Sequence[int]


class _Source:
    """Fulfils `Source`, with the model's code."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.signature = model, Signature.of(model.forward)
        self._dtypes = situation_of([], [], [], ModelTree(model).tensors).dtypes
        self._unfinished: list[tuple[Situation, Shapes]] = []

    def capture(self, situation: Situation, shapes: Shapes) -> Variant:
        variant = None
        with suppress(Exception):  # The code may need plain numbers. An error of its own comes again.
            variant = self._captured(situation, shapes)
        try:
            variant = variant or self._captured(situation, shapes, symbolic=False)
        except UnsupportedModelError:
            raise
        except RuntimeError as error:  # As PyTorch reports shapes that do not fit.
            raise ShapeError(f"PyTorch refuses tensors of the shapes {list(map(list, shapes))}: {error}") from error
        self._unfinished.append((situation, shapes))
        return variant

    def _captured(self, situation: Situation, shapes: Shapes, symbolic: bool = True) -> Variant:
        model = self.model
        if situation.dtypes != self._dtypes:
            runs = (run.split("*") for run in situation.dtypes)
            model = ModelTree(model).without_weights(
                [getattr(torch, x) for x, count in runs for _ in range(int(count))]
            )
        # A text of one token takes other paths anyway, on some of which a symbolic answer is refused.
        fixed = [
            {axis for axis, n in enumerate(shape) if not symbolic or (_is_text(*kind) and axis == n == 1)}
            for shape, kind in zip(shapes, situation.inputs, strict=True)
        ]
        return capture(model, self.signature, situation, shapes, fixed)

    def cover(self, variants: Variants, situation: Situation, candidates: Sequence[Shapes]) -> None:
        """The model may refuse any of these calls. If such a call is made, the error comes then."""
        for shapes in candidates:
            if variants.find(situation, [_Shaped(shape) for shape in shapes]) is None:
                with suppress(Exception):
                    variants.known = [*variants.known, self._captured(situation, shapes)]

    def require(self, variants: Variants, situation: Situation, shapes: Shapes) -> None:
        """Several items come first, as their graph mostly serves a batch of one too."""
        several, one = (_resized(situation, shapes, [each]) for each in (False, True))
        self.cover(variants, situation, [several] * (several != shapes))
        if variants.find(situation, [_Shaped(shape) for shape in shapes]) is None:
            variants.known = [*variants.known, self.capture(situation, shapes)]
        else:
            self._unfinished.append((situation, shapes))
        self.cover(variants, situation, [one])

    def complete(self, variants: Variants) -> None:
        while self._unfinished:
            situation, shapes = self._unfinished.pop()
            choices = product([False, True], repeat=len(_axes(situation, shapes)))
            self.cover(variants, situation, [_resized(situation, shapes, ones) for ones in choices])


def _is_text(dtype: str, ndim: int) -> bool:
    return ndim == 2 and ("int" in dtype or dtype == "bool")


def _axes(situation: Situation, shapes: Shapes) -> list[tuple[int, int]]:
    """The batch, and the lengths of texts, each as an axis and its length. Python code tends to treat a one apart."""
    texts = [(1, shape[1]) for shape, kind in zip(shapes, situation.inputs, strict=True) if _is_text(*kind)]
    return [(0, shape[0]) for shape in shapes[:1] if shape] + list(dict.fromkeys(texts))[:_MOST_TEXTS]


def _resized(situation: Situation, shapes: Shapes, ones: Sequence[bool]) -> Shapes:
    """The first of the `_axes` have one item where `ones` says so, and all the others have several."""
    lengths = {
        (axis, n): 1 if ones[number:] and ones[number] else n if n > 1 else 3 + 2 * axis
        for number, (axis, n) in enumerate(_axes(situation, shapes))
    }
    return [
        [lengths.get((axis, n), n) if axis == 0 or _is_text(*kind) else n for axis, n in enumerate(shape)]
        for shape, kind in zip(shapes, situation.inputs, strict=True)
    ]


def import_model(model: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> ImportedModule:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not a {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # What torch.compile wraps.
    tree, variants = ModelTree(model), Variants(type(model).__name__, [])
    for name, objection in _objections(model, tree):
        raise UnsupportedModelError(f"{variants.name} cannot be imported because of {name}: {objection}.")
    source = _Source(model)
    examples: list[Any] = []
    arguments = describe(source.signature.named(args, kwargs), examples, _is_array)
    situation = situation_of(arguments, examples, tree.modules, tree.tensors)
    source.require(variants, situation, shapes := [list(x.shape) for x in examples])
    layout, hollow = tree.layout, None
    with suppress(Exception):  # Not every model can be copied.
        hollow = tree.without_weights()
        layout = layout._replace(contrary=ModelTree(hollow).contrary_modes())
    tensors = [
        Parameter(copied(tensor), tensor.requires_grad) if places[0][2] == PARAMETER else copied(tensor)
        for tensor, places in zip(tree.tensors, layout.tensors, strict=True)
    ]
    imported = ImportedModule(layout, tensors, source.signature, variants)
    for mode in (False, True):
        training = modes_of(imported.train(mode)._parts())
        if training != situation.training:
            with suppress(Exception):  # It comes again if that mode is used.
                source.require(variants, situation._replace(training=training), shapes)
    if hollow is None:
        source.complete(variants)
    else:
        source.model, variants.source = hollow, source
    for part, module in zip(imported._parts(), tree.modules, strict=True):
        part.training = module.training
    imported._arrange()
    return imported


def _objections(model: torch.nn.Module, tree: ModelTree) -> Iterator[tuple[str, str]]:
    """Each part that a corundum module cannot stand for, and why."""
    hooks = "it has a hook on its gradient, which needs PyTorch's own tape"
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            yield f"its {path or 'forward'!r}", "it is TorchScript. Import the module that it was made from"
        if module._backward_hooks or module._backward_pre_hooks:
            yield f"its {path or 'forward'!r}", hooks
    for tensor, ((_, name, _), *_) in zip(tree.tensors, tree.layout.tensors, strict=True):
        if objection := "it has no shape yet" if torch.nn.parameter.is_lazy(tensor) else objection_to(tensor):
            yield f"its {name!r}", objection
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            yield f"its {name!r}", hooks
    sharing = defaultdict(list)
    for name, weight in model.named_parameters():
        sharing[weight.untyped_storage().data_ptr()].append((name, weight.requires_grad, borrowed(weight)._data.array))
    for (name, trained, array), (other, too, its) in chain.from_iterable(combinations(x, 2) for x in sharing.values()):
        if (trained or too) and np.shares_memory(array, its):
            yield f"its {name!r}", f"it shares memory with {other!r}. To tie the two, make them one Parameter"


def _is_array(item: Any) -> bool:
    return isinstance(item, torch.Tensor | Tensor | np.ndarray)
