"""Internal: PyTorch's spellings beside ours, in the one table behind their errors and behind docs/porting.md.

Both sides are code that runs, given the matrices `x` and `y`, a `mask` and positions `i` of their shape, the stacks
of matrices `a` and `b`, a vector `v`, a `loss` computed from `hidden`, a NumPy `array` and the `path` of a file.
"""

import re
from collections.abc import Callable
from functools import cache, wraps
from inspect import signature
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_UNARY = (
    "abs acos asin atan ceil cos cosh erf exp expm1 floor isfinite isinf isnan log log10 log1p log2 logical_not "
    "reciprocal rsqrt sign sin sinh sqrt square tan tanh tril triu trunc"
)
_BINARY = "logical_and logical_or maximum minimum"

KEYWORDS = {
    "dim": "axis",
    "dims": "axis",
    "keepdim": "keepdims",
    "unbiased": "correction",
    "diagonal": "k",
    "shifts": "shift",
    "steps": "num",
    "size": "shape",
}

TABLE: dict[str, dict[str, str]] = {
    "Making tensors": {
        "torch.tensor([1.0, 2.0])": "cr.asarray([1.0, 2.0])",
        "torch.as_tensor(array)": "cr.asarray(array)",
        "torch.from_numpy(array)": "cr.asarray(array)",
        "torch.FloatTensor([1, 2])": "cr.asarray([1, 2], dtype=cr.float32)",
        "torch.LongTensor([1, 2])": "cr.asarray([1, 2], dtype=cr.int64)",
        "torch.zeros(2, 3)": "cr.zeros((2, 3))",
        "torch.ones(2, 3)": "cr.ones((2, 3))",
        "torch.empty(2, 3)": "cr.empty((2, 3))",
        "x.new_zeros(2, 3)": "cr.zeros((2, 3), dtype=x.dtype, device=x.device)",
        "x.new_ones(2, 3)": "cr.ones((2, 3), dtype=x.dtype, device=x.device)",
        "x.new_full((2, 3), 7)": "cr.full((2, 3), 7, dtype=x.dtype, device=x.device)",
        "x.new_tensor([1, 2])": "cr.asarray([1, 2], dtype=x.dtype, device=x.device)",
        "x.clone()": "x.copy()",
        "torch.is_tensor(x)": "isinstance(x, cr.Tensor)",
    },
    "Random numbers": {
        "torch.randn(2, 3)": "cr.random.normal(size=(2, 3))",
        "torch.randn_like(x)": "cr.random.normal(size=x.shape, dtype=x.dtype, device=x.device)",
        "torch.rand(2, 3)": "cr.random.uniform(size=(2, 3))",
        "torch.rand_like(x)": "cr.random.uniform(size=x.shape, dtype=x.dtype, device=x.device)",
        "torch.randint(0, 9, (2, 3))": "cr.random.integers(0, 9, (2, 3))",
        "torch.randperm(5)": "cr.random.permutation(5)",
        "torch.normal(x, y)": "cr.random.normal(x, y)",
        "torch.bernoulli(y)": "cr.random.bernoulli(y, dtype=y.dtype)",
        "torch.multinomial(y, 1)": "cr.random.categorical(y, 1)",
        "x.normal_(0, 1)": "nn.init.normal_(x, 0, 1)",
        "x.uniform_(0, 1)": "nn.init.uniform_(x, 0, 1)",
    },
    "Dtypes and devices": {
        "torch.float": "cr.float32",
        "torch.double": "cr.float64",
        "torch.half": "cr.float16",
        "torch.long": "cr.int64",
        "torch.int": "cr.int32",
        "x.float()": "x.astype(cr.float32)",
        "x.double()": "x.astype(cr.float64)",
        "x.half()": "x.astype(cr.float16)",
        "x.bfloat16()": "x.astype(cr.bfloat16)",
        "x.long()": "x.astype(cr.int64)",
        "x.int()": "x.astype(cr.int32)",
        "x.bool()": "x.astype(cr.bool)",
        "x.type(torch.float64)": "x.astype(cr.float64)",
        "x.type_as(y)": "x.astype(y.dtype)",
        "x.is_floating_point()": 'cr.isdtype(x.dtype, "real floating")',
        'torch.device("cpu")': '"cpu"',
        "torch.accelerator.is_available()": "cr.cuda.is_available()",
        'x.to("cpu", non_blocking=True)': 'x.to("cpu")',
        'x.to("cpu", torch.float64)': 'x.to("cpu").astype(cr.float64)',
        "x.is_cuda": 'x.device != "cpu"',
    },
    "Shapes": {
        "x.size()": "x.shape",
        "x.size(0)": "x.shape[0]",
        "x.dim()": "x.ndim",
        "x.numel()": "x.size",
        "x.view(-1, 2)": "x.reshape(-1, 2)",
        "x.view_as(y)": "x.reshape(y.shape)",
        "x.reshape_as(y)": "x.reshape(y.shape)",
        "x.contiguous()": "x",
        "x.unsqueeze(1)": "cr.expand_dims(x, axis=1)",
        "torch.flatten(a, 1)": "a.flatten(1)",
        "a.permute(2, 0, 1)": "a.transpose(2, 0, 1)",
        "x.transpose(0, 1)": "x.swapaxes(0, 1)",
        "a.transpose(-2, -1)": "a.swapaxes(-2, -1)",
        "x.t()": "x.T",
        "a.movedim(0, 2)": "cr.moveaxis(a, 0, 2)",
        "v.expand(2, 4)": "cr.broadcast_to(v, (2, 4))",
        "v.expand_as(x)": "cr.broadcast_to(v, x.shape)",
        "x.repeat(2, 1)": "cr.tile(x, (2, 1))",
        "x.repeat_interleave(2, dim=1)": "cr.repeat(x, 2, axis=1)",
        "torch.cat([x, y], dim=1)": "cr.concat([x, y], axis=1)",
        "torch.stack([x, y], dim=1)": "cr.stack([x, y], axis=1)",
        "x.unbind(1)": "cr.unstack(x, axis=1)",
        "x.narrow(1, 1, 2)": "x[:, 1:3]",
        "x.flip(1)": "cr.flip(x, axis=1)",
        "x.roll(1, 0)": "cr.roll(x, 1, axis=0)",
    },
    "Reductions and searching": {
        "x.sum(dim=1, keepdim=True)": "x.sum(axis=1, keepdims=True)",
        "torch.sum(x, 1)": "cr.sum(x, axis=1)",
        "x.max(dim=1)": "x.max(axis=1), x.argmax(axis=1)",
        "x.min(dim=1)": "x.min(axis=1), x.argmin(axis=1)",
        "torch.max(x, 1)": "cr.max(x, axis=1), cr.argmax(x, axis=1)",
        "torch.min(x, 1)": "cr.min(x, axis=1), cr.argmin(x, axis=1)",
        "x.max(dim=1)[0]": "x.max(axis=1)",
        "x.min(dim=1)[0]": "x.min(axis=1)",
        "torch.max(x, dim=1)[0]": "cr.max(x, axis=1)",
        "torch.min(x, dim=1)[0]": "cr.min(x, axis=1)",
        "x.max(1).values": "x.max(axis=1)",
        "x.max(1).indices": "x.argmax(axis=1)",
        "x.amax(1)": "x.max(axis=1)",
        "x.amin(1)": "x.min(axis=1)",
        "torch.max(x, y)": "cr.maximum(x, y)",
        "torch.min(x, y)": "cr.minimum(x, y)",
        "x.std(dim=1)": "x.std(axis=1, correction=1)",
        "x.var(dim=1)": "x.var(axis=1, correction=1)",
        "x.norm(2, dim=1)": "cr.linalg.vector_norm(x, ord=2, axis=1)",
        "torch.cumsum(x, 1)": "cr.cumulative_sum(x, axis=1)",
        "x.cumprod(1)": "cr.cumulative_prod(x, axis=1)",
        "x.logsumexp(1)": "cr.logsumexp(x, axis=1)",
        "x.topk(2, dim=1)": "cr.top_k(x, 2, axis=1)",
        "x.sort(dim=1)": "cr.sort(x, axis=1), cr.argsort(x, axis=1)",
        "x.argsort(dim=1)": "cr.argsort(x, axis=1)",
        "i.unique()": "cr.unique_values(i)",
        "mask.nonzero()": "cr.stack(cr.nonzero(mask), axis=1)",
        "torch.where(mask)": "cr.nonzero(mask)",
        "x.gather(1, i)": "cr.take_along_axis(x, i, axis=1)",
        "x.index_select(1, i[0])": "x[:, i[0]]",
        "x.scatter_add(1, i, y)": "cr.add_at(x, (cr.arange(len(x))[:, None], i), y)",
        "x.scatter_(1, i, 1.0)": "x[cr.arange(len(x))[:, None], i] = 1.0",
        "x.masked_select(mask)": "x[mask]",
        "x.masked_fill(mask, 0.0)": "cr.where(mask, 0.0, x)",
        "x.masked_fill_(mask, 0.0)": "x[mask] = 0.0",
        "torch.allclose(x, y)": "np.allclose(x, y)",
    },
    "Arithmetic": {
        "x.add(y)": "x + y",
        "x.sub(y)": "x - y",
        "x.mul(y)": "x * y",
        "x.div(y)": "x / y",
        "x.pow(2)": "x**2",
        "x.neg()": "-x",
        "x.add_(y)": "x += y",
        "x.sub_(y)": "x -= y",
        "x.mul_(y)": "x *= y",
        "x.div_(y)": "x /= y",
        "x.lerp_(y, 0.1)": "x += 0.1 * (y - x)",
        "x.eq(y)": "x == y",
        "x.ne(y)": "x != y",
        "x.lt(y)": "x < y",
        "x.le(y)": "x <= y",
        "x.gt(y)": "x > y",
        "x.ge(y)": "x >= y",
        "x.clamp(0, 1)": "x.clip(0, 1)",
        "x.clamp_(0, 1)": "x.copy_(x.clip(0, 1))",
        "x.clamp_min(0)": "x.clip(min=0)",
        "x.clamp_max(1)": "x.clip(max=1)",
        "x.matmul(y.T)": "x @ y.T",
        "x.mm(y.T)": "x @ y.T",
        "a.bmm(b)": "a @ b",
        "v.dot(v)": "v @ v",
        "torch.outer(v, v)": "cr.linalg.outer(v, v)",
        "torch.diag(v)": "cr.linalg.diag_embed(v)",
        "x.diagonal()": "cr.linalg.diagonal(x)",
        "torch.triu(x, diagonal=1)": "cr.triu(x, k=1)",
        "torch.tril(x, diagonal=-1)": "cr.tril(x, k=-1)",
        "x.relu()": "F.relu(x)",
        "x.sigmoid()": "F.sigmoid(x)",
        "x.softmax(1)": "F.softmax(x, dim=1)",
        "x.log_softmax(1)": "F.log_softmax(x, dim=1)",
    },
    "Methods that are functions": {
        **{f"y.{name}()": f"cr.{name}(y)" for name in _UNARY.split()},
        **{f"x.{name}(y)": f"cr.{name}(x, y)" for name in _BINARY.split()},
    },
    "Gradients and the rest": {
        "torch.autograd.grad(x.requires_grad_().sum(), x)": "cr.grad(x.requires_grad_().sum(), x)",
        "hidden.retain_grad()": "cr.grad(loss, hidden)",
        "hidden.register_hook(print)": "print(cr.grad(loss, hidden))",
        "torch.autograd.Function": "cr.Function",
        "torch.autograd.detect_anomaly()": "cr.debug.detect_nans()",
        "torch.inference_mode()": "cr.no_grad()",
        "torch.set_grad_enabled(False)": "cr.no_grad()",
        'torch.load(path, map_location="cpu", weights_only=True)': "cr.load(path)",
        "torch.amp.GradScaler": "cr.GradScaler",
        "torch.amp.autocast": "cr.autocast",
        "torch.utils.data.DataLoader": "cr.data.DataLoader",
    },
}

NO_PAIR = (
    "max and min give only the values, not PyTorch's pair. Write x.max(axis=1) for the values, which can then be "
    "indexed and unpacked, and x.argmax(axis=1) for their positions."
)

_ATTRIBUTE = re.compile(r"(torch)\.(\w+)|\w+\.(?:max\(1\)\.)?(\w+)")


@cache
def _rows() -> dict[str, dict[str, str]]:
    """The table by what each row begins with, such as "torch.cat", or "x.view" whichever tensor it shows."""
    rows: dict[str, dict[str, str]] = {}
    for theirs, ours in (row for section in TABLE.values() for row in section.items()):
        found = _ATTRIBUTE.match(theirs)
        assert found is not None
        rows.setdefault(f"torch.{found[2]}" if found[1] else f"x.{found[3]}", {})[theirs] = ours
    return rows


def methods() -> set[str]:
    """The attributes of PyTorch's tensors that the table has."""
    return {key.removeprefix("x.") for key in _rows() if key.startswith("x.")}


def advice(key: str) -> str:
    """What to write for "torch.name" or "x.name", or nothing. Most names are both, so either's rows serve the other."""
    name = key.partition(".")[2]
    rows = _rows().get(key) or _rows().get(f"x.{name}") or _rows().get(f"torch.{name}") or {}
    return " ".join(f"For PyTorch's `{theirs}`, write `{ours}`." for theirs, ours in rows.items())


def missing(module: str, name: str) -> AttributeError:
    return AttributeError(f"module {module!r} has no attribute {name!r}. {advice(f'torch.{name}')}".strip())


def explaining(function: F, key: str = "") -> F:
    """`function`, with our spelling added to the error for arguments that do not fit, if PyTorch's could be those."""
    parameters = signature(function).parameters
    if key not in _rows() and parameters.keys().isdisjoint(KEYWORDS.values()):
        return function

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if _fits(function, args, kwargs):
                raise
            ours = {theirs: KEYWORDS[theirs] for theirs in kwargs if KEYWORDS.get(theirs) in parameters}
            hints = [f"Write `{name}=` for PyTorch's `{theirs}=`." for theirs, name in ours.items()]
            if not hints and "axis" in parameters and parameters["axis"].kind is parameters["axis"].KEYWORD_ONLY:
                hints.append("The axis is given by name: `axis=`.")
            raise TypeError(" ".join([f"{error}.", *hints, advice(key)]).strip()) from None

    return call  # type: ignore[return-value]


def _fits(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
