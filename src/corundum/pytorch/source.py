"""The line of a model that an operation came from."""

import linecache
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FrameType

from corundum.libraries import is_library


@cache
def is_pytorch(file: str) -> bool:
    spec = find_spec("torch")
    return bool(spec and spec.origin and Path(file).is_relative_to(Path(spec.origin).parent))


@cache
def describe_line(file: str, number: int) -> str:
    return f"{Path(file).name}:{number}  {linecache.getline(file, number).strip()}".rstrip()


def model_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames, the innermost first, that is not a library's; or else that of a layer of PyTorch."""
    layer = ""
    for frame, number in frames:
        module = frame.f_globals.get("__name__", "")
        if module == "corundum.pytorch.capture" and frame.f_code.co_name == "_run":
            break
        if not is_library(module) and not module.startswith("sympy."):
            return describe_line(frame.f_code.co_filename, number)
        if frame.f_code.co_name == "forward" and not layer:
            layer = describe_line(frame.f_code.co_filename, number)
    return layer
