"""`Block`: a tree of layers, with the names that MXNet gives to them and to their parameters."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from corundum.mxnet import ndarray
from corundum.mxnet.base import PathLike
from corundum.mxnet.executor import Contexts
from corundum.mxnet.gluon.parameter import DtypeSource, Parameter, ParameterDict, fill, read_named
from corundum.mxnet.idioms import Nesting, leaves, map_leaves
from corundum.mxnet.name import NameManager, Prefix, name_for

_scopes = Nesting["Block"]()
"""The blocks whose `name_scope` this thread is in."""


class HookHandle:
    """`detach` removes the hook, as does the end of a `with` block."""

    def __init__(self, hooks: dict["HookHandle", Callable[..., Any]], hook: Callable[..., Any]) -> None:
        self._hooks, hooks[self] = hooks, hook

    def detach(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()


def _fused(name: str) -> str:
    """Some versions saved a recurrent layer's `r1_i2h_bias` as `_unfused.1.r_cell.i2h_bias`, and others did not."""
    return re.sub(r"_unfused\.(\d+)\.(?:([lr])_cell\.)?", lambda match: f"{match[2] or 'l'}{match[1]}_", name)


class Block:
    """The base of layers and networks. A subclass assigns its layers to attributes, and defines `forward`.

    Its parameters' names begin with `prefix`, by default its class's name and a number. Given another block's
    `params`, it shares them.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        parent = _scopes.blocks[-1] if _scopes.blocks else None
        if prefix is None:
            prefix = (parent._names.get if parent is not None else name_for)(None, self._alias()) + "_"
        self._opens_scope = bool(prefix)
        self._names: NameManager = NameManager()
        self._prefix: str = prefix if parent is None else parent.prefix + prefix
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif parent is not None:
            self._params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
        else:
            self._params = ParameterDict(prefix)
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_pre_hooks: dict[HookHandle, Callable[..., Any]] = {}
        self._forward_hooks: dict[HookHandle, Callable[..., Any]] = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if any(isinstance(old, kind) and not isinstance(value, kind) for kind in (Block, Parameter)):
            raise TypeError(f"{name} is a {type(old).__name__}, and cannot become a {type(value).__name__}.")
        if isinstance(value, Block | Parameter) and "_children" not in vars(self):
            raise TypeError(f"{type(self).__name__} must call super().__init__() before it assigns {name}.")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        if settings := self._settings():
            return f"{type(self).__name__}({settings})"
        lines = [textwrap.indent(f"({name}): {child}", "  ") for name, child in self._children.items()]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"]) if lines else type(self).__name__

    def _settings(self) -> str:
        """What a layer shows of itself, in place of its children."""
        return ""

    # Names and structure

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without its children's."""
        return self._params

    @contextmanager
    def name_scope(self) -> Iterator[None]:
        """The blocks and symbols that are made inside have names that begin with this block's prefix."""
        with ExitStack() as stack:
            if self._opens_scope:
                stack.enter_context(Prefix(self._prefix))
                _scopes.blocks.append(self)
                stack.callback(_scopes.blocks.pop)
            yield

    def register_child(self, block: "Block", name: str | None = None) -> None:
        """Make a block a part of this one, as assigning it to an attribute does."""
        if not isinstance(block, Block):
            raise TypeError(f"The parts of {type(self).__name__} must be blocks, not {block!r:.60}.")
        self._children[str(len(self._children)) if name is None else name] = block

    def apply(self, fn: Callable[["Block"], Any]) -> Self:
        """Call `fn` on every block inside this one, children first, and then on this one."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Its parameters and its children's, or those whose names match a regular expression."""
        children = set(self._children.values())
        for name, value in vars(self).items():
            held = list(value.values()) if isinstance(value, dict) else value
            if any(isinstance(each, Block) and each not in children for each in leaves(held)):
                advice = "which are neither trained nor saved. Call register_child, or use a Sequential."
                warnings.warn(f"{type(self).__name__}.{name} holds blocks, {advice}", stacklevel=2)
        found = ParameterDict(self._params.prefix)
        found.update({name: each for name, each in self.params.items() if re.match(select or "", name)})
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By the path of attributes that leads to each, such as "features.0.weight"."""
        start = prefix and f"{prefix}."
        found = {start + name: each for name, each in self._reg_params.items()}
        for name, child in self._children.items():
            found |= child._collect_params_with_prefix(start + name)
        return found

    # Parameters

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """`init` is for the parameters that have no initializer of their own. It is `Uniform()` by default."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: Any) -> None:
        for each in (*self._children.values(), *self.params.values()):
            each.cast(dtype)  # type: ignore[attr-defined]

    def reset_ctx(self, ctx: Contexts) -> None:
        self.collect_params().reset_ctx(ctx)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the parameters under their paths of attributes. With `deduplicate`, a shared one is written once."""
        named = self._collect_params_with_prefix()
        if deduplicate:
            named = {name: each for each, name in {each: name for name, each in named.items()}.items()}
        ndarray.save(filename, {name: each._reduce() for name, each in named.items()})

    def save_params(self, filename: PathLike) -> None:
        """Write the parameters under their names, less this block's prefix, as MXNet did before 1.2.1."""
        self.collect_params().save(filename, self.prefix)

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: DtypeSource = "current",
    ) -> None:
        """Read what `save_parameters`, `save_params`, `export` or `collect_params().save` wrote.

        If a name, a shape or a dtype does not fit, nothing changes. All but the first have names such as
        `dense0_weight`, which count the blocks made so far. As in MXNet, a second network of one class needs the first
        one's `prefix` to load those.
        """
        found = {_fused(name): array for name, array in read_named(filename).items()}
        paths = {_fused(name): each for name, each in self._collect_params_with_prefix().items()}
        full = self.collect_params()
        short = {name.removeprefix(self.prefix): each for name, each in full.items()}
        # Of schemes that match equally well, the first gives the names in an error.
        schemes = [paths, short, full] if any("." in name for name in found) else [short, paths, full]
        named = max(schemes, key=lambda scheme: len(scheme.keys() & found.keys()))
        fill(named, found, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    load_params = load_parameters

    # Running

    def hybridize(self, active: bool = True, **options: Any) -> None:
        """Compile each `HybridBlock` in this one when it is next called. MXNet's options have no effect."""
        for child in self._children.values():
            child.hybridize(active, **options)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each `forward`."""
        return HookHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs, output)` after each `forward`."""
        return HookHandle(self._forward_hooks, hook)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method.")

    def __call__(self, *args: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, args)
        out = self.forward(*args)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, out)
        return out

    def summary(self, *inputs: Any) -> None:
        """Run on these inputs, and print each layer's output shape and number of parameters."""
        rows: list[tuple[str, object, object]] = [("Layer (type)", "Output Shape", "Param #")]

        def note(block: Block, _: Any, out: Any) -> None:
            if all(isinstance(x, ndarray.NDArray) for x in leaves(out)):  # Not the symbols that infer shapes.
                size = sum(each._array().size for each in block.params.values())
                rows.append((f"{type(block).__name__}-{len(rows)}", map_leaves(lambda x: x.shape, out), size))

        blocks: dict[Block, None] = {}
        self.apply(blocks.setdefault)
        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(note))
            self(*inputs)
        sizes = [(each._array().size, each.grad_req != "null") for each in self.collect_params().values()]
        print(*(f"{name:>24} {shape!s:>38} {size!s:>14}" for name, shape, size in rows), sep="\n")
        print(f"Total params: {sum(size for size, _ in sizes)}")
        print(f"Trainable params: {sum(size for size, trained in sizes if trained)}")
