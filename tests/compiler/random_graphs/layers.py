"""Rules for the layers of networks, with the tails that fuse onto their kernels."""

from compiler.random_graphs.draft import UnfitError
from compiler.random_graphs.rules import positions
from corundum.ir.dtypes import int64


def _tail(draft, y, channel):
    """A bias, a residual, an activation or a sum for each channel."""
    if y.ndim and draft.chance(0.6):
        channel %= y.ndim
        bias = (y.shape[channel], *(1,) * (y.ndim - channel - 1))
        y = draft.let(f"{y} {draft.choice('++*')} {draft.shaped(draft.choice([bias, y.shape]), y.dtype)}")
        others = tuple(axis for axis in range(y.ndim) if axis != channel)
        if tail := draft.choice([f"F.relu({y})", f"{y}.sum({others})", f"cr.max({y}, axis={others})", None]):
            draft.let(tail)


def _width(draft):
    return draft.choice([1, 6, 24, 49, 64, 100]) if draft.large or draft.chance(0.2) else draft.length()


def matmul(draft):
    x = draft.operand(range(1, 5), floating=draft.chance(0.9))
    depth, width, batch = x.shape[-1], _width(draft), draft.within(x.shape[:-2])
    if x.size * width > 20_000_000 or x.size * max(x.shape) > 1e9:
        raise UnfitError
    choice = draft.randrange(6)
    if choice == 0:
        y = draft.let(f"F.linear({x}, {draft.shaped((width, depth), x.dtype)}, {draft.shaped((width,), x.dtype)})")
    elif choice == 1 and x.ndim > 1 and x.size < 20_000:
        y = draft.let(draft.choice([f"{x} @ {x}.mT", f"{x}.mT @ {x}"]))
    elif choice == 2 and x.ndim > 1:
        y = draft.let(f"{draft.shaped((*batch, width, x.shape[-2]), x.dtype)} @ {x}")
    else:
        shape = draft.choice([(depth,), (depth, width), (depth, width), (*batch, depth, width)])
        y = draft.let(f"{x} @ {draft.shaped(shape, x.dtype)}")
    _tail(draft, y, -1)


def embed(draft):
    """Rows of a table, then a product, which the compiler moves before the lookup if the table is small."""
    rows, width, dtype = draft.choice([1, 3, 7]), draft.choice([8, 32, 33]), draft.operand(floating=True).dtype
    indices = positions(draft, draft.choice([(2,), (9,), (17,), (4, 5)]), rows)
    x = draft.let(f"F.embedding({indices}, {draft.new((rows, width), dtype)})")
    _tail(draft, draft.let(f"F.linear({x}, {draft.new((_width(draft), width), dtype)})"), -1)


def _image(draft):
    x = draft.find(lambda x: x.ndim in (3, 4, 5) and x.dtype.kind in "fV" and max(x.shape) < 200)
    if x and draft.chance(0.6):
        return x
    dtype = draft.operand(floating=True).dtype
    if draft.large:
        sides = [draft.choice([8, 13, 20]) for _ in range(2)]
        return draft.new((draft.choice([1, 2, 5]), draft.choice([3, 16, 32, 40]), *sides), dtype)
    sides = [draft.choice([1, 3, 4, 6, 9]) for _ in range(draft.choice([1, 2, 2, 2, 2, 3]))]
    return draft.new((draft.choice([1, 2, 3]), draft.length(), *sides), dtype)


def _each(draft, x, options):
    """A number for each axis of an image, often the same."""
    axes = x.ndim - 2
    return (draft.choice(options),) * axes if draft.chance(0.7) else tuple(draft.choices(options, k=axes))


def convolve(draft):
    x = _image(draft)
    channels, size = x.shape[1], _each(draft, x, [1, 2, 3, 3, 3, 5] if x.ndim < 5 else [1, 2, 3])
    if not channels:
        raise UnfitError
    groups = draft.choice([1, 1, 1, channels, 2 - channels % 2])
    filters = draft.choice([1, 1, 2] if groups > 2 else [1, 3, 8, 17, 32])
    options = f"stride={_each(draft, x, [1, 1, 1, 2, 3])}, padding={_each(draft, x, [0, 1, 1, 2])}"
    options += f", dilation={_each(draft, x, [1, 1, 1, 2])}, groups={groups}"
    if draft.chance(0.25):
        name, shape = "conv_transpose", (channels, filters, *size)
    else:
        name, shape = "conv", (filters * groups, channels // groups, *size)
    weight = draft.new(shape, x.dtype, captured=draft.chance(0.7))
    bias = draft.new((filters * groups,), x.dtype, captured=True) if draft.chance(0.4) else None
    y = draft.let(f"F.{name}{x.ndim - 2}d({x}, {weight}, {bias}, {options})")
    if draft.chance(0.3):
        batch_norm(draft, y)
    else:
        _tail(draft, y, 1)


def pool(draft):
    x = _image(draft)
    size = _each(draft, x, [1, 2, 2, 3])
    padding = tuple(draft.randint(0, length // 2) for length in size)
    options = f"{size}, {_each(draft, x, [1, 2, 2, 3])}, {padding}, ceil_mode={draft.chance(0.3)}"
    _tail(draft, draft.let(f"F.{draft.choice(['max', 'avg'])}_pool{x.ndim - 2}d({x}, {options})"), 1)


def batch_norm(draft, x=None):
    x, training = x or draft.operand(range(2, 6), floating=True), draft.chance(0.5)
    channels = x.shape[1:2]
    if training and x.size <= x.shape[1]:
        raise UnfitError
    mean, variance = (draft.new(channels, x.dtype, "positive", captured=True, learns=False) for _ in range(2))
    weight, bias = (draft.new(channels, x.dtype, captured=True) for _ in range(2))
    draft.let(f"F.batch_norm({x}, {mean}, {variance}, {weight}, {bias}, training={training})")


def normalize(draft):
    x = draft.operand(range(1, 6), floating=True)
    shape = x.shape[-draft.choice([1, 1, min(x.ndim, 2)]) :]
    if 0 in shape or 0 in x.shape[1:2]:
        raise UnfitError
    weight = draft.shaped(shape, x.dtype) if draft.chance(0.6) else None
    grouped = [f"F.group_norm({x}, {2 - x.shape[1] % 2})"] if x.ndim > 2 else []
    draft.let(draft.choice([f"F.layer_norm({x}, {shape}, {weight})", f"F.rms_norm({x}, {shape}, {weight})", *grouped]))


def softmax(draft):
    x = draft.operand(range(1, 6), floating=True)
    draft.let(f"F.{draft.choice(['softmax', 'log_softmax'])}({x}, {draft.choice([-1, draft.axis(x)])})")


def cross_entropy(draft):
    x = draft.operand(range(2, 5), floating=True)
    labels = positions(draft, (x.shape[0], *x.shape[2:]), x.shape[1])
    reduction = draft.choice(["mean", "sum", "none"])
    draft.let(f'F.cross_entropy({x}, {labels}.astype("{int64}"), reduction="{reduction}")')


def attend(draft):
    query = draft.operand(range(3, 5), floating=True)
    if max(query.shape) > 300:
        raise UnfitError
    shape = (*query.shape[:-2], draft.choice([query.shape[-2], draft.length()]), query.shape[-1])
    key, value = (draft.shaped(shape, query.dtype) for _ in range(2))
    draft.let(f"F.scaled_dot_product_attention({query}, {key}, {value}, is_causal={draft.chance(0.4)})")


LAYERS = {
    matmul: 6,
    embed: 1,
    convolve: 2.5,
    pool: 1.5,
    batch_norm: 1,
    normalize: 1.5,
    softmax: 2.5,
    cross_entropy: 1,
    attend: 0.5,
}
"""With how often each is chosen, on the scale of `RULES`."""
