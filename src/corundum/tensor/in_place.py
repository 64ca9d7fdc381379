"""The eager shortcut for a write: change only the elements concerned, in the very memory of a view and its bases."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.modes import modes, no_grad
from corundum.ownership import is_sole_owner
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor.views import DETACHED, Origin, retire

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


def write_directly(live: "Tensor", index: Any, values: "Tensor") -> bool:
    """`live[index] = values` for a basic index, if no tape, no base and no other holder of the memory is concerned.

    False, with no value changed, if it is not so simple, or if it is a mistake, which the general way explains.
    """
    if live._requires_grad or values._requires_grad or live._origin is not None:
        return False
    if type(values._origin) is Origin and values._origin.base is live._version:
        return False
    if not (isinstance(live._data, CpuStorage) and isinstance(values._data, CpuStorage) and _owns_memory(live)):
        return False
    items = index if type(index) is tuple else (index,)
    try:
        live._data.writable()[items if ... in items else (*items, ...)] = values._data.array
    except (IndexError, ValueError, OverflowError):
        return False
    retire(live)
    return True


def write_in_place(live: "Tensor | None", links: Sequence[Origin], index: Any, values: "Tensor") -> bool:
    """Put `values` at `index` of the view that `links` lead from: in its bases, and in `live` if that is given.

    False, with no value changed, if the write has to be an operation: for a trace, the tape, a GPU or a layout.
    """
    levels = {depth: x for depth, x in enumerate([live, *(link.base.tensor() for link in links)]) if x is not None}
    if values._trace is not None or values.device != "cpu" or _is_taped(levels, links, values):
        return False
    source, deepest = values._data.array, max(levels)
    top = levels[deepest]
    # Views in the memory of the last base let go of it for a moment, as it can be overwritten only by a sole owner.
    sharing = {depth: x for depth, x in levels.items() if x is not top and x._data.shares_memory(top._data)}

    def view_again() -> None:
        for depth, tensor in sharing.items():
            view = top
            for link in reversed(links[depth:deepest]):
                view = link.read(view)
            tensor._data = view._data
        sharing.clear()

    with no_grad():
        try:
            for tensor in sharing.values():
                tensor._data = None
            if not _owns_memory(top):
                view_again()
            regions = [_region(x, links[:depth]) for depth, x in levels.items() if depth not in sharing]
        except ValueError:
            return False
        else:
            for region in regions:
                region[index] = source
        finally:
            view_again()
    return True


def _is_taped(levels: dict[int, "Tensor"], links: Sequence[Origin], values: "Tensor") -> bool:
    if not modes.gradients:
        return False
    detached = next((depth for depth, link in enumerate(links) if link.op is DETACHED), len(links))
    return any(values._requires_grad or x._requires_grad for depth, x in levels.items() if depth <= detached)


def _owns_memory(tensor: "Tensor") -> bool:
    return is_sole_owner(tensor, "_data") and tensor._data.exclusive()


def _region(tensor: "Tensor", links: Sequence[Origin]) -> Any:
    if not _owns_memory(tensor):
        tensor._data = Copy(tensor._order() or ())(tensor)._data
    array = tensor._data.writable()
    for link in reversed(links):
        array = link.within(array)
    return array
