"""Einstein's notation, as transposes and matrix products."""

import re
from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import example_of, is_symbolic
from corundum.ops.arguments import TensorLike, promoted
from corundum.ops.creation import arange
from corundum.ops.manipulation import along
from corundum.ops.products import vecdot
from corundum.tensor import Tensor

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class _Term(NamedTuple):
    """A tensor with a label for each axis: a letter, or under `...` a negative number that counts from its end."""

    tensor: Tensor
    labels: list[str]

    def length(self, labels: Sequence[str]) -> int:
        return prod(self.tensor.shape[self.labels.index(label)] for label in labels)

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """The tensor with an axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        return self.tensor.transpose(order).reshape([self.length(group) for group in groups])


def einsum(subscripts: str, /, *operands: TensorLike) -> Tensor:
    """NumPy's: `einsum("nij,njk->nik", a, b)`. Of several operands, the two with the smallest product go first."""
    if not isinstance(subscripts, str) or any(isinstance(operand, list | tuple) for operand in operands):
        raise TypeError('einsum takes a string and then each tensor, as in einsum("ij,jk->ik", a, b).')
    terms, output = _parsed(subscripts, promoted(*operands))
    lengths = _lengths(subscripts, terms)
    terms = [_distinct(term, lengths) for term in terms]

    def needed(*positions: int) -> set[str]:
        """The labels of these terms that the result or another term has too."""
        others = (term.labels for position, term in enumerate(terms) if position not in positions)
        return {label for position in positions for label in terms[position].labels} & set(output).union(*others)

    terms = [_summed(term, needed(position)) for position, term in enumerate(terms)]
    while len(terms) > 1:
        pairs = combinations(range(len(terms)), 2)
        first, second = min(pairs, key=lambda pair: prod(example_of(lengths[label]) for label in needed(*pair)))
        terms[first] = _contracted(terms[first], terms[second], needed(first, second))
        del terms[second]
    return terms[0].grouped(*([label] for label in output))._alias()  # No view, however little was done.


def _parsed(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    """The operands with their labels, and the labels of the result."""
    found = _EQUATION.fullmatch(subscripts.replace(" ", ""))
    if found is None:
        raise ValueError(f"einsum: {subscripts!r} is not letters for each operand, as in 'ij,...jk->...ik'.")
    texts = found[1].split(",")
    if len(texts) != len(tensors):
        raise ValueError(f"einsum: {subscripts!r} names {len(texts)} operands, and was given {len(tensors)}.")
    terms = [
        _Term(x, _labels(text, x.ndim - len(text.replace(".", "")))) for text, x in zip(texts, tensors, strict=True)
    ]
    for text, (x, labels) in zip(texts, terms, strict=True):
        if len(labels) != x.ndim:
            raise ShapeError(f"einsum: {text!r} does not name the axes of {x.spec}.")
    used = [label for term in terms for label in term.labels]
    once = "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(f"...{once}" if found[2] is None else found[2], sum(not label.isalpha() for label in set(used)))
    if len(set(output) & set(used)) < len(output):
        raise ValueError(f"einsum: the result in {subscripts!r} repeats a letter, or has one that no operand has.")
    return terms, output


def _labels(text: str, unnamed: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *map(str, range(-unnamed if dots else 0, 0)), *after]


def _lengths(subscripts: str, terms: Sequence[_Term]) -> dict[str, int]:
    """The length of each label. Between operands, but not within one, a length of one broadcasts."""
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, term.tensor.shape, strict=True):
            known = lengths.get(label, 1)
            if length != term.length([label]) or (length != known and 1 not in (length, known)):
                specs = " and ".join(str(term.tensor.spec) for term in terms)
                axis = label if label.isalpha() else "..."
                raise ShapeError(f"einsum {subscripts!r} of {specs}: the lengths along {axis!r} do not match.")
            lengths[label] = known if length == 1 else length
    return lengths


def _distinct(term: _Term, lengths: dict[str, int]) -> _Term:
    """Each label once, by taking diagonals, and none along which the term would be broadcast."""
    kept = [label for label in dict.fromkeys(term.labels) if term.length([label]) == lengths[label]]
    x = term.tensor.transpose(sorted(range(len(term.labels)), key=lambda axis: term.labels.index(term.labels[axis])))
    powers = [(lengths[label], term.labels.count(label)) for label in kept]
    x = x.reshape([length**count for length, count in powers])
    for axis, (length, count) in enumerate(powers):
        if count > 1:
            step = sum(length**power for power in range(count))  # That of a slice cannot be symbolic.
            x = x[along(axis, arange(length, device=x.device) * step if is_symbolic(step) else slice(None, None, step))]
    return _Term(x, kept)


def _summed(term: _Term, needed: set[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    x = term.tensor.sum(axes).astype(term.tensor.dtype) if axes else term.tensor
    return _Term(x, [label for label in term.labels if label in needed])


def _contracted(left: _Term, right: _Term, needed: set[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    stack = [[label] for label in batch]  # Merging these could take a copy.
    if inner and not rows and not columns:
        product = vecdot(left.grouped(*stack, inner), right.grouped(*stack, inner))
    else:
        first, second = left.grouped(*stack, rows, inner), right.grouped(*stack, inner, columns)
        product = first @ second if inner else first * second
    shape = [left.length([label]) for label in batch + rows] + [right.length([label]) for label in columns]
    return _Term(product.reshape(shape), batch + rows + columns)
