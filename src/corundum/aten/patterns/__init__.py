"""Recognising attention, layer norm and GELU where a model spells them out."""

from corundum.aten.patterns.activations import gelu
from corundum.aten.patterns.attention import attention
from corundum.aten.patterns.normalization import layer_norm
from corundum.aten.patterns.terms import Term
from corundum.ir.dtypes import is_floating
from corundum.modes import AutocastMode, modes
from corundum.primitives.shape.views import Reshape, Transpose
from corundum.tensor import Tensor


def recognized(x: Tensor) -> Tensor:
    """The traced tensor `x`, computed again by one primitive if it is the last step of a pattern, or else itself.

    This happens while the graph is built, and not in a pass of the compiler, so that the tape differentiates that
    primitive too. The steps that it replaces become dead code, unless something else reads them.
    """
    if modes.trace is None or not is_floating(x.dtype):
        return x
    with AutocastMode(None):  # The steps have their dtypes already.
        found = _replacement(Term.of(x), x)
    return x if found is None else found


def _replacement(term: Term, like: Tensor) -> Tensor | None:
    if isinstance(term.primitive, Reshape | Transpose):
        inner = _replacement(term.operands[0], like)
        return None if inner is None else term.primitive(inner)
    for rule in (attention, layer_norm, gelu):
        if (found := rule(term, like.dtype)) is not None:
            return found
    return None
