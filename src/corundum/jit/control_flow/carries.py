"""What `scan` and `while_loop` share: a body whose results are its next arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from corundum.ir.graph import Value
from corundum.jit.control_flow.body import Body
from corundum.jit.control_flow.trees import Tree, as_leaf
from corundum.modes import tracing
from corundum.tensor.tensor import Tensor


class LoopBody:
    """`step(carry, *slices)` gives the next carry, and a result. The state is carried after `init`."""

    def __init__(self, name: str, function: Callable[..., Any], step: Callable[..., Any], init: Tree, xs: Tree) -> None:
        self.sequences = xs.tensors()
        initial = init.tensors(next((x.device for x in self.sequences), "cpu"))
        for _ in range(len(initial) + 1):  # A number in `init` takes the dtype that a step gives it.
            self.trace = trace = Body(name)
            # Whether a carry has a gradient shows only later, as it may get one in any step.
            carried = [trace.argument(x.spec, True) for x in initial]
            slices = [trace.argument(x.spec.with_shape(x.shape[1:]), x.requires_grad) for x in self.sequences]
            self.carried, self.slices = ([x._data for x in each] for each in (carried, slices))
            carry, self.result = trace.call(function, lambda: step(init.fill(carried), xs.fill(slices)))  # noqa: B023
            with tracing(trace):
                given = [as_leaf(leaf, x.spec).spec for leaf, x in zip(carry.leaves, initial, strict=True)]
            promoted = [as_leaf(leaf, spec) for leaf, spec in zip(init.leaves, given, strict=True)]
            if [x.spec for x in promoted] == [x.spec for x in initial]:
                break
            initial = promoted
        with tracing(trace):
            self.updated = carry.conforming([value.spec for value in self.carried], init.name)
            self.results: list[Tensor] = self.result.tensors()
        self.state = trace.state()
        self.initial = [*initial, *(found.real for found in self.state)]
        self.carried += [found.value for found in self.state]
        self.updated += [found.tensor for found in self.state]
        self._sources = dict(zip(self.carried, map(trace.sources, self.updated), strict=True))

    def differentiable(self, outside: dict[Value, Tensor]) -> set[Value]:
        """The values of `outside`, and the carries that a gradient can pass through on its way to them."""
        active = set(outside)
        while more := [x for x, sources in self._sources.items() if x not in active and not active.isdisjoint(sources)]:
            active.update(more)
        for found in self.state:
            if found.value in active:
                self.trace.refuse_write(found)
        return active

    def reached(self, start: Iterable[Value]) -> set[Value]:
        """These values, and those that the gradients of the carries among them go on to."""
        found, pending = set[Value](), list(start)
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._sources.get(value, ())
        return found

    def outside(self) -> dict[Value, Tensor]:
        """The tensors that require gradients, by what stands for them in the body."""
        given = zip([*self.carried, *self.slices], [*self.initial, *self.sequences], strict=True)
        return {
            x: each for x, each in given if x in self.trace.leaves and each.requires_grad
        } | self.trace.captured_leaves()


def values_of(tensors: Sequence[Tensor]) -> list[Value]:
    return [tensor._data for tensor in tensors]
