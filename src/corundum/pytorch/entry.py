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
    """
    if unknown := sorted(set(options or ()) - {"freezing"}):
        raise ValueError(f"corundum's back end has the one option 'freezing', and not {unknown[0]!r}.")
    freezing = bool((options or {}).get("freezing"))
    return import_module("corundum.pytorch.partition").partition(graph, freezing)  # type: ignore[no-any-return]


def from_torch(model: Any, example_args: Any = (), example_kwargs: Mapping[str, Any] | None = None) -> ImportedModule:
    """A corundum module that computes what a PyTorch module does, with a copy of its weights. That is left as it was.

    The example is one call's arguments: a tensor or a tuple, and a dict. Only the kinds, dtypes and numbers of axes of
    its tensors matter, as each length may vary if the model allows that.
    """
    args = tuple(example_args) if isinstance(example_args, tuple | list) else (example_args,)
    importing = import_module("corundum.pytorch.importing")
    return importing.import_model(model, args, dict(example_kwargs or {}))  # type: ignore[no-any-return]


def shared_threads() -> AbstractContextManager[None]:
    """In this block, the thread's kernels run on PyTorch's threads, as those of the back end always do.

    It is for a loop that alternates between the two libraries, whose idle threads would otherwise compete for cores.
    """
    return import_module("corundum.pytorch.threads").PyTorchThreads()  # type: ignore[no-any-return]
