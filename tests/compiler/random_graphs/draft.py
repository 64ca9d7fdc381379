"""A step that is being written. Each line runs at once on the references, which tells its shape and its dtype."""

import random
from math import prod
from typing import NamedTuple

import corundum as cr
from compiler.random_graphs.reference import Reference
from compiler.random_graphs.script import execute
from corundum.ir.dtypes import ALL, FLOATING, HALF_PRECISION, float32, float64, is_floating

NDIMS = (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5)
LENGTHS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33)
LONG_LENGTHS = (1, 2, 3, 8, 17, 31, 64, 65, 96, 130, 257, 1025, 40_001)
SMALL_ELEMENTS, LARGE_ELEMENTS = range(3000), range(17_000, 140_000)
"""Large arrays are cut into chunks, and some are past the size from which fusion recomputes."""
MOST_ELEMENTS, MOST_INNER_ELEMENTS = 300_000, 10_000_000
"""Of a variable, and of what a line makes on the way."""


class UnfitError(Exception):
    """A rule has found no operands to suit it, or its result would be too large."""


class Bounded(Reference):
    """Refuses before it allocates: a broadcast of two long arrays can take all the memory that there is."""

    def evaluate(self, primitive, inputs, outputs):
        if any(spec.size > MOST_INNER_ELEMENTS for spec in outputs):
            raise UnfitError
        return super().evaluate(primitive, inputs, outputs)


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: object

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return prod(self.shape)

    def __str__(self):
        return self.name


class Input(NamedTuple):
    variable: Variable
    options: str
    """Of `draw`."""
    captured: bool
    learns: bool

    def drawn(self, seed):
        _, shape, dtype = self.variable
        return f'draw({seed}, {shape}, "{dtype}"{self.options})' + (".requires_grad_()" if self.learns else "")


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.large, self.empty, self.extreme = self.chance(0.1), self.chance(0.06), self.chance(0.12)
        self.learns = self.chance(0.35)
        dtypes = FLOATING if self.learns else ALL
        self.dtype = self.choice(
            [float32, float32, float32, float64, self.choice(HALF_PRECISION), *self.sample(dtypes, 2)]
        )
        self.autocast = self.dtype == float32 and self.chance(0.06)
        self.inputs, self.variables, self.lines, self.written = [], [], [], []
        self.backend = Bounded()
        self.names = execute("", self.backend)

    def chance(self, probability):
        return self.random() < probability

    def length(self):
        return 0 if self.empty and self.chance(0.2) else self.choice(LENGTHS)

    def shape(self, ndim):
        large = self.large and ndim
        while True:
            shape = tuple(self.choice(LONG_LENGTHS) if large else self.length() for _ in range(ndim))
            if prod(shape) in (LARGE_ELEMENTS if large else SMALL_ELEMENTS):
                return shape

    def order(self, ndim):
        return tuple(self.sample(range(ndim), ndim))

    def axis(self, x):
        if not x.ndim:
            raise UnfitError
        return self.randrange(x.ndim)

    def axes(self, x):
        return tuple(sorted(self.sample(range(x.ndim), self.choice([min(x.ndim, 1), self.randint(0, x.ndim)]))))

    def new(self, shape, dtype, values=None, captured=None, learns=None):
        """Another input, laid out in any way."""
        if prod(shape) > MOST_ELEMENTS:
            raise UnfitError
        shape, ndim = tuple(shape), len(shape)
        values = values or ("extreme" if self.extreme and self.chance(0.6) else "tied" if self.chance(0.15) else None)
        options = f", {values!r}" if values else ""
        if ndim > 1 and self.chance(0.35):
            options += f", order={self.choice([self.order(ndim), (0, *range(2, ndim), 1)])}"
        if ndim and self.chance(0.15):
            options += f", steps={tuple(self.choice([1, 1, 1, 2, -1, -2, 0]) for _ in shape)}"
        captured = self.chance(0.4) if captured is None else captured
        learns = self.learns and is_floating(dtype) and self.chance(0.75) if learns is None else learns
        variable = Variable(f"{'w' if captured else 'x'}{len(self.inputs)}", shape, dtype)
        self.inputs.append(Input(variable, options, captured, learns))
        self.run(f"{variable} = {self.inputs[-1].drawn(0)}")
        self.variables.insert(0, variable)
        return variable

    def run(self, line):
        with cr.debug.eager(), cr.autocast(enabled=self.autocast):
            execute(line, self.backend, self.names)

    def do(self, line):
        self.run(line)
        self.lines.append(line)

    def let(self, expression):
        name = f"v{len(self.lines)}"
        self.run(f"{name} = {expression}")
        variable = Variable(name, self.names[name].shape, self.names[name].dtype)
        if variable.size > MOST_ELEMENTS:
            raise UnfitError
        self.lines.append(f"{name} = {expression}  # {self.names[name].spec}")
        self.variables.append(variable)
        return variable

    def find(self, fits):
        """A variable that fits, most often the latest, or None."""
        found = [x for x in self.variables if fits(x)]
        return (found[-1] if self.chance(0.6) else self.choice(found)) if found else None

    def operand(self, ndims=range(6), floating=False):
        found = self.find(lambda x: x.ndim in ndims and (is_floating(x.dtype) or not floating))
        if found:
            return found
        shape = self.shape(self.choice([ndim for ndim in NDIMS if ndim in ndims]))
        return self.new(shape, float32 if floating and not is_floating(self.dtype) else self.dtype)

    def shaped(self, shape, dtype):
        found = self.find(lambda x: (x.shape, x.dtype) == (tuple(shape), dtype))
        return found if found and self.chance(0.7) else self.new(shape, dtype)

    def within(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.4):
            return shape
        return tuple(self.choice([length, length, 1]) for length in shape[self.randint(0, len(shape)) // 2 :])

    def partner(self, x):
        """Something that broadcasts with `x`, and may make it larger."""

        def fits(y):
            return _broadcasts(x.shape, y.shape) and (y != x or self.chance(0.2))

        found = self.find(fits)
        if found and self.chance(0.65) and x.size * found.size < MOST_ELEMENTS * max(min(x.size, found.size), 1):
            return found
        shape = [self.length() if length == 1 and self.chance(0.3) else length for length in self.within(x.shape)]
        return self.new(shape, self.choice(ALL) if self.chance(0.08) else x.dtype)
