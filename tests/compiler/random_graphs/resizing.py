"""A random program again, with some of its lengths changing from call to call, so that they become symbolic."""

import random
import re
from textwrap import indent

import corundum as cr
from compiler.random_graphs.draft import Bounded, UnfitError
from compiler.random_graphs.script import observe

_SHAPE = re.compile(r"(draw\(\d+, )(\([\d, ]*\))")
_ATTEMPTS, _OTHER_SIZES = 6, 3


def _named(text, names):
    return re.sub(r"(?<![\w.])\d+(?![\w.])", lambda found: names.get(int(found[0]), found[0]), text)


def _in_shapes(text, names):
    return _SHAPE.sub(lambda found: found[1] + _named(found[2], names), text)


def _looped(source, names, sizes, *, in_step):
    """The calls, once for each of `sizes`. Captured tensors are drawn again, unless an optimizer holds them."""
    captured, step, calls = re.fullmatch(r"(.*?)seen = \{\}\n\n(@.*?)\n\n(.*)", source, re.DOTALL).groups()
    before, again = (captured, "") if "optimizer" in captured else ("", captured)
    step = re.sub(r"  #.*", "", step)
    body = f'seen = {{}}\n{_in_shapes(again + calls, names)}\nevery |= {{f"{{k}} in {{turn}}": seen[k] for k in seen}}'
    loop = f"for turn, ({', '.join(names.values())},) in enumerate({sizes}):\n{indent(body, '    ')}"
    return f"{before}every = {{}}\n\n{_named(step, names) if in_step else step}\n\n{loop}\nseen = every"


def _runs(source):
    try:
        with cr.debug.eager():
            observe(source, Bounded())
    except (UnfitError, cr.CorundumError, ValueError, IndexError, TypeError):
        return False
    return True


def resized(source, seed):
    """The program at its own sizes and at three others, or None if it was found to take no other."""
    generator = random.Random(f"sizes {seed}")
    lengths = sorted({int(n) for _, shape in _SHAPE.findall(source) for n in re.findall(r"\d+", shape)} - {0})
    for attempt in range(_ATTEMPTS if lengths else 0):
        chosen = generator.sample(lengths, generator.randint(1, min(len(lengths), 3 - attempt // 2)))
        names, sizes = {length: f"n{i}" for i, length in enumerate(chosen)}, [tuple(chosen)]
        for _ in range(_OTHER_SIZES):  # Mostly near each other, so that they share a plan.
            spread = generator.choice([1, 2, 2, 5])
            sizes.append(tuple(max(n + generator.randint(-1, spread * (1 + n // 16)), 1) for n in sizes[-1]))
        for in_step in (False, True):
            if _runs(looped := _looped(source, names, sizes, in_step=in_step)):
                return looped
    return None
