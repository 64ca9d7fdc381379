"""The names that a PyTorch file may use, and the safe stand-in that is called for each."""

from collections.abc import Callable
from typing import Any

from corundum.ir.dtypes import ALL, DType, as_dtype
from corundum.storage.pytorch import values
from corundum.storage.pytorch.limits import RefusedError
from corundum.storage.pytorch.placeholders import GlobalName, NumpyArray, NumpyType, ObjectRef, TensorRef

_KINDS = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}
_STORAGES = {f"torch.{kind}Storage": dtype for kind, dtype in _KINDS.items()} | {
    "torch.storage.UntypedStorage": "uint8"
}
_DTYPES = {f"torch.{dtype}": dtype for dtype in ALL}
_TENSORS = {"torch.Tensor", "torch.nn.parameter.Parameter", *(f"torch.{kind}Tensor" for kind in _KINDS)}
_ARGUMENT_TYPES = {"numpy.ndarray", "builtins.dict", "builtins.list", "builtins.int", "builtins.long", "builtins.float"}
"""Arguments of `_reconstruct` and `defaultdict`."""
_ALIASES = {
    "__builtin__.": "builtins.",
    "builtins.xrange": "builtins.range",
    "numpy.core.": "numpy._core.",
    "pathlib._local.": "pathlib.",
    "torch.cuda.": "torch.",
}
_MAX_KEY_PARTS = 64


def key_of(value: Any) -> Any:
    """`value`, if it may be in a set or be a key. Hashing nested tuples could take for ever, or overflow the stack."""
    if isinstance(value, tuple) and len(value) > _MAX_KEY_PARTS:
        raise RefusedError(f"it has a key of {len(value)} parts, and the limit is {_MAX_KEY_PARTS}")
    for part in value if isinstance(value, tuple) else [value]:
        if not (part.scalar if isinstance(part, NumpyArray) else isinstance(part, str | int | float | bytes | None)):
            raise RefusedError("it has a key that is no string, number or flat tuple of those")
    return value


def sequence(items: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(items, list | tuple):
        raise TypeError(f"a {type(items).__name__} stands in the place of a list")
    return items


def _dict(items: Any = ()) -> dict[Any, Any]:
    return dict(items) if isinstance(items, dict) else {key_of(key): value for key, value in sequence(items)}


def _set(items: Any = ()) -> set[Any]:
    return set(map(key_of, sequence(items)))


def bytes_of(content: Any = b"", encoding: str = "latin1") -> bytes:
    """Old protocols and Python 2 keep bytes as text, a character for each."""
    if isinstance(content, str) and encoding in ("latin1", "latin-1"):
        return content.encode("latin1")
    if not isinstance(content, bytes | bytearray):
        raise TypeError(f"a {type(content).__name__} stands in the place of bytes")
    return bytes(content)


def _device(kind: Any, index: Any = None) -> str:
    if not (isinstance(kind, str) and isinstance(index, int | None)):
        raise TypeError("a device has no name")
    return kind if index is None else f"{kind}:{index}"


def _tensor_ref(dtype: DType | None, layout: tuple[Any, ...], flags: Any) -> TensorRef:
    if flags:
        raise RefusedError("it holds a tensor that is still to be negated or conjugated")
    storage, offset, shape, strides = layout
    return TensorRef(storage, offset, shape, strides, dtype)


def _tensor(*arguments: Any) -> TensorRef:
    """After the storage and the layout come `requires_grad` and the hooks, which are dropped."""
    return _tensor_ref(None, arguments[:4], arguments[6:] and arguments[6])


def _typed_tensor(*arguments: Any) -> TensorRef:
    return _tensor_ref(as_dtype(_DTYPES[arguments[6].text]), arguments[:4], arguments[7:] and arguments[7])


def _parameter(data: Any = None, *_: Any) -> Any:
    return TensorRef() if data is None else data


def _with_attributes(function: Any, kind: Any, arguments: Any, attributes: Any) -> Any:
    if function.text.startswith(("collections.", "builtins.")):
        raise TypeError("a container stands in the place of a tensor")
    return call(function, arguments)


_CALLS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _dict,
    "collections.Counter": _dict,
    "collections.defaultdict": lambda factory=None: {},
    "builtins.set": _set,
    "builtins.frozenset": _set,
    "builtins.bytes": bytes_of,
    "builtins.bytearray": bytes_of,
    "_codecs.encode": bytes_of,
    "torch.Size": lambda lengths: tuple(sequence(lengths)),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": lambda text: bytes_of(text).decode("latin1"),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.nn.parameter.Parameter": _parameter,
    "numpy.dtype": lambda code, *_: NumpyType(code),
    "numpy._core.multiarray._reconstruct": lambda *_: NumpyArray(),
    "numpy._core.multiarray.scalar": lambda dtype, content: NumpyArray(content, dtype, scalar=True),
    "numpy._core.numeric._frombuffer": lambda *arguments: NumpyArray(*arguments[:5]),
}
_ALLOWED = frozenset([*_CALLS, *values.CONSTRUCTORS, *_STORAGES, *_DTYPES, *_TENSORS, *_ARGUMENT_TYPES])


def find_global(module: Any, name: Any) -> GlobalName:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a class has no name")
    text = written = f"{module}.{name}"
    for other, usual in _ALIASES.items():
        if text.startswith(other):
            text = usual + text.removeprefix(other)
    if text not in _ALLOWED:
        raise _not_allowed(written)
    return GlobalName(text)


def _not_allowed(name: str) -> RefusedError:
    return RefusedError(
        f"it holds {name[:200]!r}, and only dense tensors of corundum's dtypes, NumPy's numbers and plain data "
        "are allowed, because anything else could run code. Save the state_dict() alone"
    )


def storage_dtype(kind: Any) -> DType:
    return next(dtype for dtype in ALL if str(dtype) == _STORAGES[kind.text])


def as_value(name: GlobalName) -> DType:
    """What a name stands for as a value. Only those of dtypes do."""
    if name.text not in _DTYPES:
        raise _not_allowed(name.text)
    return _DTYPES[name.text]


def call(name: Any, arguments: Any) -> Any:
    if not isinstance(name, GlobalName):
        raise TypeError(f"a {type(name).__name__} stands in the place of a class")
    if name.text in values.CONSTRUCTORS:
        return ObjectRef(name.text, tuple(sequence(arguments)))
    if name.text not in _CALLS:
        raise _not_allowed(name.text)
    return _CALLS[name.text](*sequence(arguments))


def build(target: Any, state: Any) -> None:
    """Give an object the state that its pickle has apart from it."""
    match target, state:
        case dict(), dict():
            pass  # The `_metadata` of a state dict, which has the versions of PyTorch's own layers.
        case ObjectRef(), dict():
            target.attributes = state
        case NumpyType(), (_, byte_order, *_):
            target.byte_order = byte_order
        case NumpyArray(), (_, shape, dtype, fortran, content):
            target.shape, target.dtype, target.order = shape, dtype, "F" if fortran else "C"
            target.content = content
        case TensorRef(), (TensorRef() as data, _, _, _, _):  # A parameter from before PyTorch 0.4.
            vars(target).update(vars(data))
        case _:
            raise TypeError(f"a {type(target).__name__} is given a state that it cannot have")
