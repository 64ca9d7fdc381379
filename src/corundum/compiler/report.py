"""Blueprints and their profiles as text."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from corundum.compiler.plan import BufferView, Instruction, Jump, Plan
from corundum.ir.primitive import Kind
from corundum.ir.spec import channels_last, dense_strides, filters_last, order_of
from corundum.wording import quantity


class KernelTime(NamedTuple):
    name: str
    output: str
    seconds: float
    flops: int
    nbytes: int

    @property
    def gflops(self) -> float:
        """Billions of operations per second."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile(tuple[KernelTime, ...]):
    """The kernels of one run, in order."""

    __slots__ = ()

    @property
    def seconds(self) -> float:
        """The time of all the kernels together."""
        return sum(row.seconds for row in self)

    def __str__(self) -> str:
        total = KernelTime("all", "", self.seconds, sum(row.flops for row in self), sum(row.nbytes for row in self))
        rows = [("ms", "share", "GFLOP/s", "GB/s", "output", "kernel")]
        for row in (*self, total):
            share, rate = row.seconds / (total.seconds or 1), row.nbytes / (row.seconds or 1) / 1e9
            figures = (f"{row.seconds * 1e3:.3f}", f"{share:.1%}", f"{row.gflops:.1f}", f"{rate:.1f}")
            rows.append((*figures, row.output, row.name))
        return table(rows, right=range(4))


def table(rows: Sequence[Sequence[str]], right: Container[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join((str.rjust if i in right else str.ljust)(cell, widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _layout(view: BufferView) -> str:
    shape, ndim = view.shape, view.spec.ndim
    if view.strides == dense_strides(shape):
        return "row-major"
    for name, order in (("channels-last", channels_last(ndim)), ("filters-last", filters_last(ndim))):
        if ndim > 2 and view.strides == dense_strides(shape, order):
            return name
    order = order_of(view.strides)
    return f"order {order}" if view.strides == dense_strides(shape, order) else f"strides {view.strides}"


def _phase(instruction: Instruction) -> str:
    checks = instruction.primitive and instruction.primitive.kind is Kind.CHECK
    return "check" if checks else instruction.phase.name.lower()


def _is_shown(instruction: Instruction) -> bool:
    """Of the commands of loops and branches, the labels say enough."""
    return instruction.control in (None, Jump(None))


def explain(plan: Plan) -> str:
    rows, listing = [("", "phase", "chunks", "kernel", "writes")], list(filter(_is_shown, plan.listing))
    for number, instruction in enumerate(listing, 1):
        if instruction.control:
            rows.append((str(number), instruction.phase.name.lower(), "", f"{instruction.label}:", ""))
            continue
        writes = ", ".join(dict.fromkeys(f"{view.spec} {_layout(view)}" for view in instruction.writes))
        label = instruction.label if instruction.launch else f"host step: {instruction.label}"
        rows.append((str(number), _phase(instruction), str(instruction.chunks), label, writes))
    hosts, kernels = sum(each.is_host_step for each in listing), sum(each.launch is not None for each in listing)
    packed = sum(view.buffer.nbytes for prepack in plan.prepacks for view in prepack.plan.outputs)
    return (
        f"{table(rows, right=(0, 2))}\n{quantity(kernels, 'kernel')}, {quantity(hosts, 'host step')}; "
        f"arena {plan.arena_bytes:,} bytes; {packed:,} bytes prepared once"
    )
