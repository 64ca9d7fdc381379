"""The program of a seed: a compiled step, its gradients and its optimizer, and a few calls of it."""

import re
from textwrap import indent

import corundum as cr
from compiler.random_graphs.draft import Draft, UnfitError
from compiler.random_graphs.layers import LAYERS
from compiler.random_graphs.rules import RULES

OPTIMIZERS = ["SGD({}, lr=0.1)", "SGD({}, lr=0.1, momentum=0.9, weight_decay=0.01)", "Adam({}, lr=0.01, eps=1e-3)"]
_CHOICES = RULES | LAYERS


def _write_body(draft, stretch):
    wanted = stretch * draft.choice([2, 3, 3, 4, 4, 5, 6, 7, 8, 12] if not draft.learns else [1, 2, 2, 3, 3, 4, 5, 8])
    while len(draft.lines) < wanted or not any(x.name.startswith("v") for x in draft.variables):
        (rule,) = draft.choices(list(_CHOICES), list(_CHOICES.values()))
        try:
            rule(draft)
        except (UnfitError, cr.ShapeError, cr.DTypeError, cr.GradientError):  # The library knows what fits.
            continue


def _mentions(lines, variable):
    return len(re.findall(rf"\b{variable}\b", "\n".join(lines)))


def _results(draft):
    """What nothing else reads, and now and then a value from the middle, an input, or one result twice."""
    unread = [x for x in draft.variables if x.name.startswith("v") and _mentions(draft.lines, x) == 1]
    used = [x for x in draft.variables if _mentions(draft.lines, x)]
    return unread + draft.choices(used, k=draft.choice([0, 0, 1, 2]) if unread else 1)


def _differentiate(draft, results):
    """Add the backward pass to the step. Returns the lines before it is defined, and those after each call."""
    learners = [each for each in draft.inputs if each.learns and _mentions(draft.lines, each.variable)]
    outputs = [x for x in results if draft.names[x.name].requires_grad]
    if not outputs or not learners:
        return [], []
    try:
        draft.run(f"({' + '.join(f'{x}.sum()' for x in outputs)}).backward()")
    except cr.GradientError:  # Not everything has a second derivative.
        return [], []
    if draft.chance(0.15):
        return [], [f"results[{results.index(outputs[-1])}].sum().backward()"]
    terms = [
        f"{x}.sum()" if draft.chance(0.2) else f"({x} * {draft.new(x.shape, x.dtype, learns=False)}).sum()"
        for x in outputs[-2:]
    ]
    backward = f"({' + '.join(terms)}).backward()" if len(terms) > 1 else f"{terms[0]}.backward()"
    parameters = ", ".join(each.variable.name for each in learners if each.captured)
    if not parameters or draft.chance(0.5):
        draft.lines.append(backward)
        return [], []
    draft.lines += ["optimizer.zero_grad()", backward, "optimizer.step()"]
    return [f"optimizer = optim.{draft.choice(OPTIMIZERS).format(f'[{parameters}]')}"], []


def _argument(draft, argument, seed, inputs):
    """Mostly new numbers; or else the memory of a captured tensor, which the step may be about to overwrite."""
    x = argument.variable
    twins = [each.variable for each in inputs if each.captured and each.variable[1:] == x[1:]]
    if not twins or argument.learns or x not in draft.variables or draft.chance(0.75):
        return argument.drawn(seed)
    return draft.choice(["cr.Tensor({})", "cr.Tensor(cr.flip({}))"]).format(draft.choice(twins))


def _call(draft, number, inputs, after):
    """Between calls, state may change from outside, or be held by someone else as well."""
    arguments, lines = [each for each in inputs if not each.captured], []
    for each in inputs:
        x, seed = each.variable, 100 * number + draft.inputs.index(each)
        if not each.captured:
            lines.append(f"{x} = {_argument(draft, each, seed, inputs)}")
        elif number and draft.chance(0.15):
            lines.append(f"{x}.data.copy_({each._replace(learns=False).drawn(seed)})")
        elif draft.chance(0.1):
            lines.append(f'seen["state {x} before call {number}"] = {x}.detach()')
    lines += [f"results = step({', '.join(each.variable.name for each in arguments)})", *after]
    lines.append(f'seen |= {{f"result {{i}} of call {number}": x for i, x in enumerate(results)}}')
    return lines + _observations(draft, arguments, f" after call {number}")


def _observations(draft, inputs, when=""):
    lines = []
    for x, _, _, learns in inputs:
        lines.append(f'seen["{"" if x in draft.written else "state "}{x}{when}"] = {x}')
        lines += [f'seen["{x}.grad{when}"] = {x}.grad'] if learns else []
    return lines


def program(seed, stretch=1):
    """The step has about five lines, times `stretch`."""
    draft = Draft(seed)
    _write_body(draft, stretch)
    results = _results(draft)
    before, after = _differentiate(draft, results)
    draft.lines.append(f"return [{', '.join(map(str, results))}]")
    inputs = [each for each in draft.inputs if _mentions(draft.lines, each.variable)]
    captured = [each for each in inputs if each.captured]
    lines = [f"{each.variable} = {each.drawn(draft.inputs.index(each))}" for each in captured]
    lines += [*before, "seen = {}", "", "@cr.compile"]
    lines.append(f"def step({', '.join(each.variable.name for each in inputs if not each.captured)}):")
    lines += [f"    global {each.variable}" for each in captured if each.variable in draft.written]
    body = "\n".join(draft.lines)
    lines += [indent(f"with cr.autocast():\n{indent(body, '    ')}" if draft.autocast else body, "    "), ""]
    # Without an optimizer to clear them, gradients add up, and a second call needs another plan.
    several = draft.written or before or draft.chance(0.1 if draft.learns else 0.5)
    for number in range(draft.randint(2, 3) if several else 1):
        lines += _call(draft, number, inputs, after)
    return "\n".join(lines + _observations(draft, captured))
