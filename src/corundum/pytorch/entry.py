"""The two ways in. PyTorch is imported only when one of them is called."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from corundum.pytorch.module import ImportedModule


def backend(
    graph: Any, example_inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="corundum")` calls.

    With `options={"freezing": True}`, inference packs and folds the weights once. Every `mode` means the same.

    Frozen weights are packed again after a change that PyTorch counts, such as `load_state_dict`. Other changes may be
    missed. Without freezing, each call reads the weights in place.

    Arguments and results are passed without a copy, and results have the strides and the aliases of eager code. Where a
    result is one position of a value, as `hidden[:, 0]` is, only that is computed, and its gaps hold zeros. Arguments
    and buffers are written in place. In a call with gradients, such writes are copied in when it ends, and results and
    arguments other than parameters are copied if the backward pass reads them.

    `retain_graph`, `no_grad`, `inference_mode` and `autocast` work. corundum holds the activations, so PyTorch's hooks
    on saved tensors miss them, and a `checkpoint` around a compiled function saves no memory.

    As under any back end, `nn.TransformerEncoder` computes the positions that `src_key_padding_mask` marks, where eager
    inference leaves zeros. Kernels run on PyTorch's OpenMP threads, except on Windows and in a forked child.
    """
    if unknown := sorted(set(options or ()) - {"freezing"}):
        raise ValueError(f"corundum's back end has the one option 'freezing', and not {unknown[0]!r}.")
    freezing = bool((options or {}).get("freezing"))
    return import_module("corundum.pytorch.partition").partition(graph, freezing)  # type: ignore[no-any-return]


def from_torch(model: Any, example_args: Any = (), example_kwargs: Mapping[str, Any] | None = None) -> ImportedModule:
    """A corundum module that computes what a PyTorch module does, with a copy of its weights. That is left as it was.

    The example is one call's arguments: a tensor or a tuple, and a dict. Only the kinds, dtypes and numbers of axes of
    its tensors matter, as each length may vary if the model allows that.

    It keeps tied weights, `requires_grad`, writes to buffers and arguments, `no_grad` inside the model, and the
    `backward` of a `torch.autograd.Function`. Assertions on values are left out. `nn.TransformerEncoder` computes its
    padded positions, as in training.

    The model is traced with gradients on, and with stand-ins for tensors and sizes. So `torch.is_grad_enabled()` is
    always true, and `type` shows the stand-ins, though `isinstance` answers as in eager code. Tensors in lists, dicts
    and globals become constants. Changes to globals, such as `torch.manual_seed`, happen only during tracing.
    """
    args = tuple(example_args) if isinstance(example_args, tuple | list) else (example_args,)
    importing = import_module("corundum.pytorch.importing")
    return importing.import_model(model, args, dict(example_kwargs or {}))  # type: ignore[no-any-return]


def shared_threads() -> AbstractContextManager[None]:
    """In this block, the thread's kernels run on PyTorch's threads, as those of the back end always do.

    It is for a loop that alternates between the two libraries, whose idle threads would otherwise compete for cores.
    """
    return import_module("corundum.pytorch.threads").PyTorchThreads()  # type: ignore[no-any-return]
