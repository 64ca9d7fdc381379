"""What the source around a call tells about it, since a profile hook sees neither arguments nor results."""

import ast
import inspect
import linecache
import re
from functools import lru_cache
from itertools import islice
from types import FrameType

_OUTPUT = re.compile("p?print|debug|info|warn(ing)?|error|exception|critical|log|write|set_(postfix|description).*")
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef


def is_only_printed(frame: FrameType) -> bool:
    """Whether the result of the call that `frame` is making goes, perhaps through variables, only into output."""
    call, parents = _current_call(frame)
    return call is not None and _ends_in_output(call, parents, set())


def opens_for_writing(frame: FrameType) -> bool:
    """Whether the `open` that `frame` is calling has a mode that cannot read."""
    if (call := _current_call(frame)[0]) is None:
        return False
    given = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
    modes = (_value_of(node, frame) for node in given)
    return any(isinstance(mode, str) and re.fullmatch("[bt]?[wax][bt]?", mode) for mode in modes)


def seeds_random_state(frame: FrameType) -> bool:
    """Whether `frame` is calling NumPy's `RandomState` with a seed. That draws entropy too, and then discards it."""
    if (call := _current_call(frame)[0]) is None or _callee_name(call) != "RandomState":
        return False
    return any(_value_of(node, frame) is not None for node in [*call.args, *(each.value for each in call.keywords)])


def _value_of(node: ast.AST, frame: FrameType) -> object:
    """That of a constant, a variable or an attribute, found without running code. Anything else stands for itself."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id, node))
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value_of(node.value, frame), node.attr, node)
    return node.value if isinstance(node, ast.Constant) else node


def _callee_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def _current_call(frame: FrameType) -> tuple[ast.Call | None, dict[ast.AST, ast.AST]]:
    """None if the source is not there."""
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    parents = _parents("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    calls = (node for node in parents if isinstance(node, ast.Call))
    return next((call for call in calls if (call.end_lineno, call.end_col_offset) == (line, column)), None), parents


@lru_cache(maxsize=8)
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:
        return {}


def _ends_in_output(node: ast.AST, parents: dict[ast.AST, ast.AST], seen: set[str]) -> bool:
    while not isinstance(node, ast.stmt):
        if isinstance(node, ast.NamedExpr | ast.Lambda):
            return False
        node = parents[node]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _OUTPUT.fullmatch(_callee_name(node.value)) is not None
    if not (isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name)):
        return False
    if (name := node.targets[0].id) in seen:
        return True
    while node in parents and not isinstance(node, _SCOPES):
        node = parents[node]
    inside = list(ast.walk(node))
    if any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in inside):
        return False
    uses = [each for each in inside if isinstance(each, ast.Name) and each.id == name and type(each.ctx) is ast.Load]
    updated = any(isinstance(each, ast.AugAssign) and getattr(each.target, "id", None) == name for each in inside)
    return not updated and all(_ends_in_output(use, parents, seen | {name}) for use in uses)
