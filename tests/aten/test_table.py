"""The table against PyTorch's schemas."""

import inspect
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

from corundum.aten import OPERATORS  # noqa: E402

NOT_COVERED = {
    "_fft_c2r.default",  # These two need complex numbers.
    "_fft_r2c.default",
    "resize_.default",  # The others tell or change how memory is laid out.
    "sym_is_contiguous.default",
    "sym_storage_offset.default",
    "sym_stride.int",
}


def overload(key):
    name, variant = key.split(".")
    return getattr(getattr(torch.ops.aten, name), variant)


def test_it_covers_core_aten():
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    operators = {key: overload(key) for key in (name if "." in name else f"{name}.default" for name in names)}
    core = {key for key, operator in operators.items() if torch.Tag.core in operator.tags}
    with_out = {key for key in core if any(argument.is_out for argument in operators[key]._schema.arguments)}
    assert core - with_out - OPERATORS.keys() == NOT_COVERED


def _mistakes(key):
    arguments, signature = overload(key)._schema.arguments, inspect.signature(OPERATORS[key])
    if key.endswith("dropout_.default"):  # The variant in place calls its twin's `input` "self".
        first, *others = signature.parameters.values()
        signature = signature.replace(parameters=[first.replace(name="self"), *others])
    positional = [x for x in arguments if not x.kwarg_only]
    keywords = {x.name: x for x in arguments if x.kwarg_only}
    calls = [
        (positional, keywords),
        (
            [x for x in positional if not x.has_default_value()],
            {name: x for name, x in keywords.items() if not x.has_default_value()},
        ),
    ]
    if all(x.name != "from" for x in arguments):
        calls.append(([], {x.name: x for x in arguments}))
    for args, kwargs in calls:
        try:
            bound = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            yield f"{key}: {error}"
            continue
        for name, x in bound.items():
            if not isinstance(x, tuple | dict) and x.name not in (name, "from"):
                yield f"{key}: {x.name} is called {name}"
    for x in arguments:
        own = signature.parameters.get(x.name)
        if own and x.has_default_value() and not _same_default(own.default, x.default_value):
            yield f"{key}: {x.name} defaults to {own.default}, not {x.default_value}"


def _same_default(own, theirs):
    if isinstance(theirs, list):  # One number stands for all axes.
        return list(own) == theirs if isinstance(own, tuple) else set(theirs) == {own} or (own, theirs) == (None, [])
    return own == theirs or (own, theirs) in ((0, "valid"), (None, 0))


def test_each_function_takes_the_arguments_of_its_schema():
    assert [mistake for key in OPERATORS for mistake in _mistakes(key)] == []


def test_every_variant_in_place_is_there():
    writers = {
        key
        for key in (f"{name}_.{variant}" for name, variant in (key.split(".") for key in OPERATORS))
        if hasattr(getattr(torch.ops.aten, key.split(".")[0], None), key.split(".")[1])
    }
    moves_memory = {key for key in writers if torch.Tag.inplace_view in overload(key).tags}
    assert writers - moves_memory - OPERATORS.keys() == set()


def test_it_needs_no_pytorch():
    program = "import sys, corundum.aten; print('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "False\n"
    )
