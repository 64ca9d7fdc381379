"""Rules that each add a line or a few to a draft: the array functions, and writes."""

from math import prod

from compiler.random_graphs.draft import UnfitError
from corundum.ir.dtypes import ALL, FLOATING, bool_, int32, int64, is_floating

UNARY = [
    *("-{}", "abs({})", "{0} * {0}", "{} + 1", "3 - {}", "{} * 2", "F.relu({})", "cr.sign({})", "cr.clip({}, 0, 2)"),
    *("{} > 0", "{}.copy()", "{}.detach()"),
]
FLOAT_UNARY = [
    *("cr.tanh({})", "cr.exp({} * 0.25)", "cr.log(abs({}) + 0.5)", "cr.sqrt(abs({}) + 0.5)", "F.sigmoid({})"),
    *("{} * 0.3", "{} / 3", "cr.floor({})", "cr.round({})", "cr.isnan({})", "F.leaky_relu({})", "F.relu6({})"),
    *("F.gelu({})", "F.silu({})", "cr.sin({})", "cr.rsqrt({0} * {0} + 1)", "cr.sqrt({})", "1 / {}", "F.dropout({})"),
]
INTEGER_UNARY = ["~{}", "{} // 3", "{} % 5", "{} << 2", "{} >> 1"]
BINARY = [
    *("{} + {}", "{} - {}", "{} * {}") * 4,
    *("cr.maximum({}, {})", "cr.minimum({}, {})", "{} / (abs({}) + 1)", "{} / {}", "{} < {}", "{} == {}", "{} >= {}"),
    *("{} // {}", "{} % {}", "{} & {}", "{} ^ {}", "cr.logical_or({}, {})"),
]
WRITES = ["{}.copy_({})", "{}.copy_({})", "{} += {}", "{} += {}", "{} -= {}", "{} *= {}"]
REDUCTIONS = [*("sum",) * 6, "mean", "mean", "max", "max", "min", "prod", "var", "any", "all", "logsumexp"]


def unary(draft):
    x = draft.operand()
    draft.let(draft.choice(UNARY + (FLOAT_UNARY if is_floating(x.dtype) else INTEGER_UNARY)).format(x))


def binary(draft):
    x = draft.operand()
    draft.let(draft.choice(BINARY).format(*draft.sample([x, draft.partner(x)], 2)))


def where(draft):
    x = draft.operand()
    y = draft.partner(x)
    mask = draft.choice([f"{x} > {y}", f"{y} > 0", None]) or draft.shaped(draft.within(x.shape), bool_)
    draft.let(f"cr.where({mask}, {x}, {draft.choice([y, y, 1])})")


def cast(draft):
    draft.let(f'{draft.operand()}.astype("{draft.choice(FLOATING if draft.chance(0.5) else ALL)}")')


def constant(draft):
    x = draft.operand(range(1, 6))
    made = [f"cr.arange({x.shape[-1]})", f"cr.ones_like({x})", f"cr.full({draft.within(x.shape)}, 2)"]
    draft.let(draft.choice([f"{x} * {draft.choice(made)}", f"cr.tril({x}, k={draft.randint(-1, 1)})", made[1]]))


def reduce(draft):
    x = draft.operand()
    draft.let(f"cr.{draft.choice(REDUCTIONS)}({x}, axis={draft.axes(x)}, keepdims={draft.chance(0.6)})")


def reduce_and_broadcast(draft):
    """What softmax and the norms are made of, which fuses along rows."""
    x = draft.operand()
    axes = draft.choice([draft.axes(x), -1])
    total = draft.let(f"cr.{draft.choice(['sum', 'mean', 'max', 'min'])}({x}, axis={axes}, keepdims=True)")
    draft.let(f"{draft.choice([x, draft.partner(x)])} {draft.choice('+-*')} {total}")


def along_axis(draft):
    x = draft.operand(range(1, 6))
    axis = draft.axis(x)
    names = ["argmax", "argmin", "cumulative_sum", "cumulative_sum", "sort", "argsort"]
    top = f"cr.top_k({x}, {min(draft.randint(1, 3), x.shape[axis])}, axis={axis})[{draft.randrange(2)}]"
    draft.let(top if draft.chance(0.15) else f"cr.{draft.choice(names)}({x}, axis={axis})")


def transpose(draft):
    x = draft.operand(range(2, 6))
    draft.let(f"cr.permute_dims({x}, {draft.order(x.ndim)})")


def reshape(draft):
    x = draft.operand()
    shape, at = list(x.shape), draft.randint(0, x.ndim)
    if draft.chance(0.3):
        draft.shuffle(shape)
    elif draft.chance(0.5):
        shape[at : at + 2] = [prod(shape[at : at + 2])]
    elif x.ndim < 5:
        length = prod(shape[at : at + 1])
        factor = draft.choice([n for n in range(1, 18) if length % n == 0])
        shape[at : at + 1] = draft.sample([factor, length // factor], 2)
    draft.let(f"{x}.reshape({tuple(shape)})")


def _index(draft, shape):
    def along(length):
        if draft.chance(0.4) or not length:
            return draft.choice([":", ":", ":", "::-1"])
        low = draft.randrange(length)
        high = low if draft.empty and draft.chance(0.3) else draft.randint(low + 1, length)
        return draft.choice([f"{low}", f"{low}:{high}", f"{low}:{high}", f"{low}::2", "::3", f"{high}::-2", ":-1"])

    return ", ".join(map(along, shape)) or "..."


def slice_(draft):
    x = draft.operand()
    draft.let(f"{x}[{_index(draft, x.shape)}]")


def expand(draft):
    x = draft.operand(range(5))
    shape = [draft.length() if length == 1 else length for length in (1,) * draft.randrange(2) + x.shape]
    draft.let(f"cr.broadcast_to({x}, {tuple(shape)})")


def join(draft):
    x = draft.operand(range(1, 5))
    axis = draft.axis(x)
    if draft.chance(0.25):
        draft.let(f"cr.stack([{x}, {draft.shaped(x.shape, x.dtype)}], axis={axis})")
        return
    lengths = [draft.choice([x.shape[axis], draft.length()]) for _ in range(draft.randint(1, 2))]
    parts = [x, *(draft.shaped((*x.shape[:axis], n, *x.shape[axis + 1 :]), x.dtype) for n in lengths)]
    draft.shuffle(parts)
    draft.let(f"cr.concat([{', '.join(map(str, parts))}], axis={axis})")


def shift(draft):
    x = draft.operand(range(1, 6))
    widths = tuple(draft.randint(0, 2) for _ in range(2 * draft.randint(1, min(x.ndim, 2))))
    rolled = f"cr.roll({x}, {draft.randint(-2, 3)}, axis={draft.axis(x)})"
    draft.let(draft.choice([f"F.pad({x}, {widths})", rolled, f"cr.repeat({x}, 2, axis={draft.axis(x)})"]))


def positions(draft, shape, length):
    """An input of valid indices, which other rules leave alone."""
    if not length:
        raise UnfitError
    indices = draft.new(shape, draft.choice([int64, int64, int32]), range(length))
    draft.variables.remove(indices)
    return indices


def gather(draft):
    x = draft.operand(range(1, 5))
    axis = draft.axis(x)
    if draft.chance(0.4):
        indices = positions(draft, (*x.shape[:axis], draft.length(), *x.shape[axis + 1 :]), x.shape[axis])
        draft.let(f"cr.take_along_axis({x}, {indices}, axis={axis})")
    else:
        indices = positions(draft, [draft.length() for _ in range(draft.randint(0, 2))], x.shape[axis])
        draft.let(f"{x}[{':, ' * axis}{indices}]")


def scatter(draft):
    x = draft.operand(range(1, 5))
    indices = positions(draft, [draft.length()], x.shape[0])
    draft.let(f"cr.add_at({x}, {indices}, {draft.shaped(draft.within(indices.shape + x.shape[1:]), x.dtype)})")


def _assign_part(draft, x, detach=""):
    index = _index(draft, x.shape)
    draft.run(f"part = {x}[{index}]")
    value = draft.shaped(draft.within(draft.names["part"].shape), x.dtype)
    draft.do(f"{x}[{index}] {draft.choice(['=', '=', '+='])} {draft.choice([f'{value}{detach}', 1])}")


def assign(draft):
    _assign_part(draft, draft.let(f"{draft.operand()}.copy()"))


def update_state(draft):
    """Write to an input: perhaps a view of its old self, or of another input that is written too."""
    x = draft.operand()
    states = [each.variable for each in draft.inputs if not each.learns and each.variable in draft.variables]
    if states and draft.chance(0.6):
        state = draft.choice([each for each in states if each.shape == x.shape] or states)
    else:
        state = draft.new(x.shape, x.dtype, captured=draft.chance(0.8), learns=False)
    draft.written.append(state)
    if draft.chance(0.2):
        _assign_part(draft, state, ".detach()")
        return
    value = x if x.shape == state.shape else draft.shaped(state.shape, state.dtype)
    if draft.chance(0.3):
        views = [f"{state}.mT"] if state.ndim > 1 and state.shape[-1] == state.shape[-2] else []
        views += [f"{state}[:1]"] if state.ndim else []
        moved = draft.choice([f"cr.flip({state})", f"{state}.sum()", f"{state}.max()", f"{state} * 2", *views * 2])
        value = draft.let(draft.choice([moved, f"{moved} + {value}"]))
    old = draft.let(f"{state}.copy()") if draft.chance(0.25) else None
    draft.do(draft.choice(WRITES).format(state, f"{value}.detach()"))
    if old and value in states and draft.chance(0.7):
        draft.written.append(value)
        draft.do(f"{value}.copy_({old})")
    if draft.chance(0.1):
        draft.written.append(draft.new(state.shape, state.dtype, captured=True, learns=False))
        draft.do(f"{draft.written[-1]}.copy_({state})")


def differentiate(draft):
    """A gradient as a value, which the backward pass then differentiates again."""
    y = draft.find(lambda y: y.name.startswith("v") and draft.names[y.name].requires_grad)
    x = draft.find(lambda x: y and x != y and draft.names[x.name].requires_grad)
    if not x:
        raise UnfitError
    draft.let(f"cr.grad(({y} * {y}).sum(), {x}, create_graph=True)[0]")


RULES = {
    unary: 12,
    binary: 20,
    where: 3,
    cast: 4,
    constant: 2,
    reduce: 9,
    reduce_and_broadcast: 4,
    along_axis: 2,
    transpose: 7,
    reshape: 6,
    slice_: 7,
    expand: 3,
    join: 3,
    shift: 2,
    gather: 3,
    scatter: 1,
    assign: 2,
    update_state: 8,
    differentiate: 4,
}
"""With how often each is chosen."""
