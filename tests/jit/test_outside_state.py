"""State outside tensors: a compiled step follows it or is refused, and ordinary code compiles untouched."""

# ruff: noqa: PLC0415, PTH109, S301, S307 - these are among the things that a step may do.

import argparse
import array
import collections
import configparser
import contextlib
import contextvars
import copy
import cProfile
import csv
import ctypes
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import gc
import hashlib
import heapq
import importlib
import inspect
import io
import itertools
import json
import logging
import math
import mmap
import operator
import os
import pathlib
import pickle
import pstats
import queue
import random
import re
import secrets
import socket
import statistics
import sys
import textwrap
import threading
import time
import types
import typing
import uuid
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rich.console
import rich.progress
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
import scipy.stats

import corundum as cr
from corundum import nn
from corundum.jit.guards.builder import GuardBuilder

FACTOR = 1


def times(read):
    return cr.compile(lambda x: x * float(read()))


def call(step):
    return step(cr.ones(())).item()


def numbers():
    yield from itertools.count(1)


def made_outside(make, use):
    return lambda _: functools.partial(use, make())


def in_file(use):
    def prepare(path):
        path.write_text("1\n2\n3\n")
        return lambda: use(path)

    return prepare


def first(items):
    for item in items:
        return item
    return None


def filled(waiting):
    waiting.put(1)
    return waiting


def caught():
    try:
        return time.time()
    except Exception:
        return 0


def imported_random():
    from random import gauss

    return gauss(0, 1)


def imported_numpy():
    import numpy.random as npr

    return npr.rand()  # noqa: NPY002


def clock_printed_and_used():
    start = time.perf_counter()
    print(start)
    return start


def in_a_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(time.time()))
    thread.start()
    thread.join()
    return results[0]


def saved_tensor(path):
    cr.save({"a": cr.ones(())}, path)
    return lambda: len(cr.load(path))


class Noise:
    source = np.random.default_rng(0)

    def __init__(self):
        self.value = Noise.source.random()


IMPURE = {
    "time": (time.time, "clock"),
    "datetime": (lambda: datetime.datetime.now().microsecond, "clock"),
    "date": (lambda: datetime.date.today().day, "clock"),
    "caught refusal": (caught, "clock"),
    "clock printed and used": (clock_printed_and_used, "clock"),
    "partial of a clock": (functools.partial(time.monotonic), "uses read"),
    "clock passed on": (lambda: next(iter(time.time, None)), "passes on time.time"),
    "draw passed on": (lambda: sum(itertools.starmap(random.random, [()])), "passes on random.random"),
    "urandom": (lambda: os.urandom(1)[0], "entropy"),
    "secrets": (lambda: secrets.randbelow(9), "entropy"),
    "uuid": (lambda: uuid.uuid4().int % 7, "entropy"),
    "new NumPy generator": (lambda: np.random.default_rng().random(), "entropy"),
    "new RandomState": (lambda: np.random.RandomState().rand(), "entropy"),
    "RandomState of None": (lambda seed=None: np.random.RandomState(seed).rand(), "entropy"),
    "new Random": (lambda: random.Random().random(), "no seed"),
    "imported random": (imported_random, "Python's `random`"),
    "imported numpy": (imported_numpy, "np.random"),
    "scipy's draws": (lambda: scipy.stats.norm.rvs(), "np.random"),
    "draw in a constructor": (lambda: Noise().value, "Noise.source"),
    "globals": (lambda: globals()["FACTOR"], "globals"),
    "eval": (lambda: eval("FACTOR"), "eval"),
    "working directory": (lambda: len(os.getcwd()), "getcwd"),
    "thread": (in_a_thread, "thread"),
}

CONSUMING = {
    "next": (made_outside(lambda: iter([1, 2]), next), "iterator"),
    "for": (made_outside(lambda: iter(range(9)), first), "iterator"),
    "count": (made_outside(itertools.count, first), "iterator"),
    "cycle": (made_outside(lambda: itertools.cycle([1, 2]), first), "iterator"),
    "map": (made_outside(lambda: map(float, [1, 2]), first), "iterator"),
    "zip": (made_outside(lambda: zip([1, 2], [3, 4], strict=True), lambda z: first(z)[0]), "iterator"),
    "tee": (made_outside(lambda: itertools.tee(range(9))[0], first), "iterator"),
    "unpacking": (made_outside(lambda: iter((1, 2)), lambda it: [*it][0]), "iterator"),  # noqa: RUF015
    "array's rows": (made_outside(lambda: iter(np.arange(9)), first), "iterator"),
    "generator": (made_outside(numbers, first), "generator"),
    "islice": (made_outside(numbers, lambda it: sum(itertools.islice(it, 2))), "generator"),
    "wrapped generator": (made_outside(lambda: enumerate(numbers()), lambda it: first(it)[1]), "generator"),
    "loader": (made_outside(lambda: iter(cr.data.DataLoader(list(range(9)))), lambda it: len(first(it))), "generator"),
    "Queue": (made_outside(lambda: filled(queue.Queue()), lambda q: q.get()), "Queue"),
    "SimpleQueue": (made_outside(lambda: filled(queue.SimpleQueue()), lambda q: q.get()), "queue.get"),
    "queue as iterator": (made_outside(lambda: iter(filled(queue.Queue()).get, None), first), "Queue"),
    "deque": (made_outside(lambda: collections.deque([1, 2]), lambda d: d.popleft()), "changed"),
    "Random": (made_outside(lambda: random.Random(0), lambda r: r.random()), "draws from"),
    "bit generator": (made_outside(lambda: np.random.PCG64(0), lambda bits: bits.random_raw()), "random state"),
    "StringIO": (made_outside(lambda: io.StringIO("1\n2\n"), lambda f: f.readline()), "iterator"),
    "csv": (made_outside(lambda: csv.reader(["1", "2"]), lambda rows: first(rows)[0]), "iterator"),
    "read_text": (in_file(lambda path: path.read_text()[0]), "open"),
    "loadtxt": (in_file(lambda path: np.loadtxt(path)[0]), "calls"),
    "fromfile": (in_file(lambda path: np.fromfile(path, np.uint8)[0]), "fromfile"),
    "exists": (in_file(lambda path: path.exists()), "calls"),
    "cr.load": (saved_tensor, "calls"),
}


@pytest.mark.parametrize(("read", "cause"), IMPURE.values(), ids=IMPURE)
def test_an_answer_that_may_change_is_refused(read, cause):
    with pytest.raises(cr.TraceError, match=rf"{cause}.*\n  test_outside_state.py:\d+ .*\n.*\n.*assume_constant"):
        call(times(read))
    assert sys.getprofile() is None


@pytest.mark.parametrize(("prepare", "cause"), CONSUMING.values(), ids=CONSUMING)
def test_taking_input_is_refused(prepare, cause, tmp_path):
    step = times(prepare(tmp_path / "numbers"))
    with pytest.raises(cr.TraceError, match=cause):
        call(step)


@pytest.mark.parametrize("mode", ["r", "rb", "r+"])
@pytest.mark.parametrize("use", [first, lambda file: file.readline()])
def test_reading_an_open_file_is_refused(mode, use, tmp_path):
    (path := tmp_path / "numbers").write_text("1\n2\n")
    with path.open(mode) as file, pytest.raises(cr.TraceError):
        call(times(lambda: use(file)))


def test_a_refused_call_is_not_made_and_its_line_is_named():
    waiting, (near, far) = filled(queue.Queue()), socket.socketpair()
    with near, far:
        far.send(b"7")
        with pytest.raises(cr.TraceError, match=r"test_outside_state.py:\d+ +call\(times\(lambda: waiting.get"):
            call(times(lambda: waiting.get()))
        with pytest.raises(cr.TraceError, match="recv"):
            call(times(lambda: near.recv(1)))
        assert (waiting.get_nowait(), near.recv(1)) == (1, b"7")


def test_a_refused_generator_goes_on():
    stream = numbers()
    with pytest.raises(cr.TraceError, match="stream"):
        call(times(lambda: next(stream)))
    assert next(stream) == 2


@pytest.mark.parametrize("inside", [False, True])
def test_a_users_backward_is_watched(inside):
    class Jitter(cr.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: grad * time.time())

    x = cr.ones((), requires_grad=True)
    run = cr.compile(lambda: Jitter.apply(x).backward()) if inside else lambda: cr.compile(Jitter.apply)(x).backward()
    with pytest.raises(cr.TraceError, match="clock"):
        run()


def test_a_native_library_of_which_nothing_is_known_is_refused():
    function = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)
    with pytest.raises(cr.TraceError, match="uses function"):
        call(times(lambda: function()))


def test_another_framework_is_refused_but_its_arrays_are_followed():
    torch = pytest.importorskip("torch")
    model, values = torch.nn.Linear(1, 1), torch.ones(1)
    for function in model, cr.no_grad(model), lambda x: torch.exp(x), lambda x: x.sum():
        with pytest.raises(cr.TraceError, match="torch"):
            cr.compile(function)(values)
    weight = model.weight
    with pytest.raises(cr.TraceError, match="uses weight"):
        cr.compile(lambda: weight * 2)()
    steps = [cr.compile(lambda x, f=f: x * f(values)) for f in (cr.from_dlpack, cr.asarray, float)]
    for value in 1, 2:
        values[0] = value
        assert [call(step) for step in steps] == [value] * 3


# Each of these gives a function that answers 1, and another after which it answers 2.
FOLLOWED = []


@FOLLOWED.append
def environment_variable(patch):
    return lambda: os.getenv("CORUNDUM_TEST_FACTOR", "1"), lambda: patch.setenv("CORUNDUM_TEST_FACTOR", "2")


@FOLLOWED.append
def whole_environment(patch):
    return lambda: dict(os.environ).get("CORUNDUM_TEST_FACTOR", 1), lambda: patch.setenv("CORUNDUM_TEST_FACTOR", "2")


@FOLLOWED.append
def command_line(patch):
    patch.setattr(sys, "argv", ["train.py", "1"])
    return lambda: sys.argv[1], lambda: operator.setitem(sys.argv, 1, "2")


@FOLLOWED.append
def thread_local(patch):
    local = threading.local()
    return lambda: getattr(local, "factor", 1), lambda: setattr(local, "factor", 2)


@FOLLOWED.append
def context_variable(patch):
    variable = contextvars.ContextVar("factor", default=1)
    return variable.get, lambda: variable.set(2)


@FOLLOWED.append
def event(patch):
    flag = threading.Event()
    return lambda: 1 + flag.is_set(), flag.set


@FOLLOWED.append
def config_parser(patch):
    config = configparser.ConfigParser()
    config["run"] = {"factor": "1"}
    return lambda: config["run"].getint("factor"), lambda: config.set("run", "factor", "2")


@FOLLOWED.append
def format_field(patch):
    options = types.SimpleNamespace(factor=1)
    return lambda: "{0.factor}".format(options), lambda: setattr(options, "factor", 2)  # noqa: UP030, UP032


@FOLLOWED.append
def attribute_getter(patch):
    read = functools.partial(operator.attrgetter("factor"), options := types.SimpleNamespace(factor=1))
    return read, lambda: setattr(options, "factor", 2)


def buffer_case(name, make):
    def case(patch):
        buffer = make()
        buffer[0] = 1
        return lambda: buffer[0] * 1, lambda: operator.setitem(buffer, 0, 2)

    case.__name__ = name
    return case


FOLLOWED += [
    buffer_case("bytearray", lambda: bytearray(1)),
    buffer_case("large_bytearray", lambda: bytearray(2 << 20)),
    buffer_case("array", lambda: array.array("f", [0])),
    buffer_case("memoryview", lambda: memoryview(bytearray(1))),
    buffer_case("mmap", lambda: mmap.mmap(-1, 1)),
    buffer_case("ctypes_array", ctypes.c_int * 1),
    buffer_case("object_array", lambda: np.empty(1, object)),
    buffer_case("large_array", lambda: np.zeros(1 << 18)),
]


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = 1

    def forward(self):
        return self.factor


@FOLLOWED.append
def weak_reference(patch):
    reference = weakref.ref(target := Scale())
    return lambda: reference().factor, lambda: setattr(target, "factor", 2)


@FOLLOWED.append
def weak_proxy(patch):
    proxy = weakref.proxy(target := Scale())
    return lambda: proxy.factor, lambda: setattr(target, "factor", 2)


@FOLLOWED.append
def weak_dict(patch):
    table = weakref.WeakKeyDictionary({(key := Scale()): 1})
    return lambda: table[key], lambda: table.update({key: 2})


@FOLLOWED.append
def dict_of_a_module(patch):
    attributes = vars(module := Scale())
    return module, lambda: attributes.update(factor=2)


@FOLLOWED.append
def object_setattr(patch):
    return (module := Scale()), lambda: object.__setattr__(module, "factor", 2)


@FOLLOWED.append
def first_attribute_of_a_parameter(patch):
    p = nn.Parameter(cr.ones(1))
    return lambda: getattr(p, "factor", 1), lambda: setattr(p, "factor", 2)


@FOLLOWED.append
def replaced_code(patch):
    def read():
        return 1

    return read, lambda: setattr(read, "__code__", (lambda: 2).__code__)


@FOLLOWED.append
def replaced_defaults(patch):
    def read(factor=1):
        return factor

    return read, lambda: setattr(read, "__defaults__", (2,))


@FOLLOWED.append
def changed_keyword_defaults(patch):
    def read(*, factor=1):
        return factor

    return read, lambda: read.__kwdefaults__.update(factor=2)


def settings_module(patch):
    module = types.ModuleType("project_settings")
    module.factor_1 = 1
    patch.setitem(sys.modules, module.__name__, module)
    return lambda: setattr(module, "factor_1", 2)


@FOLLOWED.append
def local_import(patch):
    def read():
        from project_settings import factor_1

        return factor_1

    return read, settings_module(patch)


@FOLLOWED.append
def import_by_name(patch):
    return lambda: getattr(importlib.import_module("project_settings"), f"factor_{1}"), settings_module(patch)


class Options:
    def __init__(self):
        self.factor = FACTOR


@FOLLOWED.append
def global_in_a_constructor(patch):
    return lambda: Options().factor, lambda: patch.setitem(globals(), "FACTOR", 2)


@FOLLOWED.append
def variable_in_a_constructor(patch):
    source = [1]

    class Local:
        def __init__(self):
            self.factor = source[0]

    return lambda: Local().factor, lambda: operator.setitem(source, 0, 2)


def cache_cases(name, decorate):
    def cleared(patch):
        source = [1]
        read = decorate(lambda: source[0])
        return read, lambda: (operator.setitem(source, 0, 2), read.cache_clear(), read())

    def mutated(patch):
        settings = decorate(lambda: {"factor": 1})
        return lambda: settings()["factor"], lambda: settings().update(factor=2)

    cleared.__name__, mutated.__name__ = f"cleared_{name}", f"mutated_result_of_{name}"
    return [cleared, mutated]


FOLLOWED += [*cache_cases("cache", functools.cache), *cache_cases("lru_cache", functools.lru_cache)]


@pytest.mark.parametrize("case", FOLLOWED)
def test_a_change_is_followed(case, monkeypatch):
    read, change = case(monkeypatch)
    step = times(read)
    assert (call(step), call(step), step.retraces) == (1, 1, [])
    change()
    assert (call(step), call(step), len(step.retraces)) == (2, 2, 1)


def test_a_buffer_may_be_an_argument():
    total, samples = cr.compile(lambda samples: cr.asarray(samples).sum()), array.array("f", [1, 1])
    assert total(samples).item() == 2
    samples.append(5)
    assert total(samples).item() == 7


def test_each_thread_has_its_own_locals():
    local = threading.local()
    step = times(lambda: local.factor)

    def run(factor):
        local.factor = factor
        return call(step)

    with ThreadPoolExecutor(1) as pool:
        assert [run(2), pool.submit(run, 3).result(), call(step)] == [2, 3, 2]


def test_a_step_may_ask_which_thread_runs_it():
    step = times(lambda: threading.current_thread() is threading.main_thread())
    with ThreadPoolExecutor(1) as pool:
        assert [call(step), pool.submit(call, step).result(), call(step)] == [1, 0, 1]


@pytest.mark.parametrize("wrap", [cr.compile, lambda function: function])
def test_the_body_of_a_loop_is_watched(wrap):
    source = np.random.default_rng(0)

    def total(read):
        return wrap(lambda: cr.scan(lambda carry, x: (carry + x * read(), None), cr.zeros(()), cr.ones(3))[0])().item()

    for read in time.time, source.random:
        with pytest.raises(cr.TraceError, match="assume_constant"):
            total(read)
    assert total(cr.assume_constant()(lambda: time.time() > 0)) == 3


def test_a_large_array_is_not_compared_unless_it_is_read():
    data = types.SimpleNamespace(images=np.zeros((1 << 18, 2)))
    step = times(lambda: len(data.images) / data.images.shape[1])
    call(step)
    data.images[0] = 1
    assert (call(step), step.retraces) == (1 << 17, [])


class Kind(enum.Enum):
    SUM = 2


class Pair(typing.NamedTuple):
    a: int
    b: int


@dataclasses.dataclass
class Config:
    width: int = 4
    sizes: list[int] = dataclasses.field(default_factory=lambda: [1, 2])


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.singledispatch
def doubled(value):
    return 2 * value


@contextlib.contextmanager
def given(value):
    yield value


def with_contexts():
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyError), np.errstate(all="ignore"), LOCK:
        return stack.enter_context(given(3))


def with_a_new_class():
    @dataclasses.dataclass
    class Point:
        x: int

    return Point(2).x + collections.namedtuple("Size", "n")(3).n


def with_a_variable_set_and_reset():
    token = VARIABLE.set(5)
    try:
        return VARIABLE.get()
    finally:
        VARIABLE.reset(token)


def with_a_renamed_clock():
    now = time.perf_counter
    print(now())
    return 1


def with_output():
    start = time.perf_counter()
    print("step", file=sys.stderr, flush=True)
    sys.stdout.write("step\n")
    LOGGER.warning("at %s", datetime.datetime.now())
    with warnings.catch_warnings(action="ignore"):
        warnings.warn("careful", stacklevel=1)
    elapsed = time.perf_counter() - start
    print(f"{elapsed:.3f} s", file=TEXT)
    CONSOLE.log("step")
    return sum(rich.progress.track(range(3), console=CONSOLE))


CONFIG, TABLE, PATTERN, LOCK = Config(), np.arange(6.0).reshape(2, 3), re.compile(r"\d+"), threading.Lock()
VARIABLE, LOGGER, TEXT = contextvars.ContextVar("value"), logging.getLogger(__name__), io.StringIO()
CONSOLE, SIGNATURE = rich.console.Console(file=io.StringIO()), inspect.signature(given)
UNUSED = argparse.Namespace(batches=iter([1]), waiting=queue.Queue(), source=np.random.default_rng(0), size=3)

PURE = {
    "math": lambda: math.sqrt(2) * math.prod([1, 2]) + math.log(3) + divmod(7, 2)[0] + round(2.5),
    "operator": lambda: functools.reduce(operator.mul, map(operator.itemgetter(0), [(2,), (3,)])),
    "itertools": lambda: sum(a * b for a, b in itertools.pairwise(itertools.chain(CONFIG.sizes, range(3)))),
    "own iterators": lambda: next(iter(CONFIG.sizes)) + next(numbers()) + sum(itertools.islice(numbers(), 3)),
    "collections": lambda: collections.Counter("aab").most_common(1)[0][1] + collections.deque([1], 2).pop(),
    "heapq": lambda: heapq.nsmallest(1, {3, 2}.union([5]))[0] + (5).bit_length() + int.from_bytes(b"a"),
    "re": lambda: int(PATTERN.search("a12").group()) + len(re.sub(r"(b)\s", r"\1", "b c")),
    "text": lambda: len(f"{CONFIG!r:>40}".translate(str.maketrans("a", "b")) + textwrap.fill("a b", 1)),
    "json": lambda: json.loads(json.dumps({"a": 2}))["a"] + hashlib.sha256(b"a").digest()[0],
    "paths": lambda: len(pathlib.Path("a/b.c").with_suffix(".d").name + os.path.normpath("a/../b")),
    "dataclasses": lambda: dataclasses.asdict(dataclasses.replace(CONFIG, width=5))["width"] + Config().sizes[0],
    "enum": lambda: Kind(2).value + Kind["SUM"].value + Pair(1, 2)._replace(a=3).a,
    "typing": lambda: typing.cast(typing.Sequence[int], [1])[0] + isinstance([], collections.abc.Sequence),
    "copy": lambda: copy.deepcopy(CONFIG).width + copy.copy(CONFIG).width + pickle.loads(pickle.dumps(CONFIG)).width,
    "numbers": lambda: float(decimal.Decimal("1.5").sqrt()) + fractions.Fraction(1, 4) + statistics.mean([1, 2]),
    "dates": lambda: (datetime.date(2020, 1, 2) - datetime.date(2020, 1, 1)).total_seconds(),
    "inspect": lambda: len(inspect.signature(with_contexts).parameters) + SIGNATURE.bind(2).arguments["value"],
    "contexts": with_contexts,
    "new class": with_a_new_class,
    "context variable": with_a_variable_set_and_reset,
    "cache": lambda: fibonacci(20),
    "singledispatch": lambda: doubled(2),
    "NumPy": lambda: np.linalg.norm(np.einsum("ij,kj", TABLE, np.pad(TABLE, ((1, 1), (0, 0))))) + np.median(TABLE),
    "more NumPy": lambda: abs(np.fft.rfft(np.hanning(8)))[1] + np.finfo("f").eps + len(str(np.unique(TABLE))),
    "vectorize": lambda: np.vectorize(math.erf)(TABLE).sum() + np.polynomial.Polynomial([1, 2])(3),
    "SciPy": lambda: scipy.special.comb(5, 2) + scipy.linalg.expm(TABLE[:, :2]).sum() + scipy.stats.norm(1).cdf(0),
    "more SciPy": lambda: scipy.signal.get_window("hann", 8)[2] + scipy.ndimage.gaussian_filter(TABLE, 1)[0, 0],
    "seeded NumPy": lambda: np.random.default_rng(0).normal() + np.random.default_rng(1).permutation(5)[0],
    "seeded RandomState": lambda: np.random.RandomState(0).rand(),
    "seeded SciPy": lambda: scipy.stats.norm.rvs(random_state=0),
    "seeded Random": lambda: random.Random(0).gauss(0, 1),
    "unused streams": lambda: vars(UNUSED)["size"] + next(iter([1])),
    "clock under another name": with_a_renamed_clock,
    "output": with_output,
    "new layer": lambda: len(nn.Softmax(0)(cr.ones(3))),
}


@pytest.mark.parametrize("read", PURE.values(), ids=PURE)
def test_ordinary_code_compiles_once(read):
    step = times(read)
    found = [call(step), call(step)]
    assert (found, step.retraces) == ([pytest.approx(float(read()))] * 2, [])


def test_a_progress_bar_is_output_but_what_it_wraps_is_watched():
    tqdm = pytest.importorskip("tqdm").tqdm
    with tqdm(total=3, file=io.StringIO()) as bar:
        step = times(lambda: (bar.update(), bar.set_postfix(a=1), sum(tqdm(range(3), file=TEXT)))[2])
        assert (call(step), call(step), step.retraces) == (3, 3, [])
    with pytest.raises(cr.TraceError, match="clock"):
        call(times(lambda: sum(tqdm((time.time() for _ in range(2)), file=TEXT))))


def test_a_log_file_may_be_written(tmp_path):
    def read():
        with open(tmp_path / "log", "a") as file:  # noqa: PTH123
            file.write("a")
        (tmp_path / "other").write_text("b")
        return 1

    assert call(times(read)) == 1
    assert [(tmp_path / name).read_text() for name in ("log", "other")] == ["a", "b"]


def test_a_first_import_may_do_anything_and_is_guarded_from_then_on(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("import time\nloaded = time.time()\nfactor = 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    def read():
        import late_settings

        return late_settings.factor

    step = times(read)
    try:
        assert call(step) == 1
        sys.modules["late_settings"].factor = 2
        assert call(step) == 2
    finally:
        del sys.modules["late_settings"]


def test_a_cached_function_may_read_a_file(tmp_path):
    (path := tmp_path / "factor").write_text("3")
    assert call(times(functools.cache(lambda: path.read_text()))) == 3


def test_assume_constant_keeps_the_first_answer():
    stream, source = numbers(), np.random.default_rng(0)

    def block():
        with cr.assume_constant():
            return next(stream) + source.random() + time.time() % 1

    for read in block, cr.assume_constant()(time.time):
        step = times(read)
        assert (call(step), step.retraces) == (call(step), [])
    assert block() > 2


@pytest.mark.parametrize("before", [False, True])
def test_assume_constant_covers_only_its_block(before):
    stream = iter(range(9))

    def read():
        early = before and first(stream)
        with cr.assume_constant():
            first(stream)
        return early + (before or first(stream))

    with pytest.raises(cr.TraceError, match="stream"):
        call(times(read))


def test_other_hooks_keep_working():
    def helper():
        return 2

    for get, install in (sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile):
        seen, earlier = set(), get()

        def hook(frame, event, argument, seen=seen):
            seen.add(frame.f_code)

        install(hook)
        try:
            call(times(helper))
            with pytest.raises(cr.TraceError):
                call(times(time.time))
            assert get() is hook
        finally:
            install(earlier)
        assert helper.__code__ in seen


def test_cprofile_goes_on_after_a_trace():
    with cProfile.Profile() as profile:
        call(times(lambda: 2))
        first([])
    assert "first" in pstats.Stats(profile).get_stats_profile().func_profiles


def test_what_the_garbage_collector_finalizes_during_a_trace_is_not_the_steps(request):
    def worker(tasks):
        try:
            yield
        finally:
            tasks.get_nowait()

    tasks = queue.SimpleQueue()
    tasks.put(1)
    gc.collect()
    cycle = [worker(tasks)]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.callbacks.append(callback := lambda *_: time.time())
    request.addfinalizer(lambda: gc.callbacks.remove(callback))
    assert cr.compile(lambda x: (gc.collect(), x + 1)[1])(cr.ones(())).item() == 2
    assert tasks.empty()


def test_an_assert_in_a_test_and_a_type_variable_lead_the_guard_nowhere():
    kind = typing.TypeVar("kind")

    def step(x):
        assert x.shape == (2,), kind
        return x

    assert len(GuardBuilder(step, ()).facts) < 100
