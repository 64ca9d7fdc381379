"""Programs on disk, so that a new process answers without tracing or planning.

What a Python function does cannot be told without running it. So this is for functions that interpret plain data, such
as an ONNX graph, where that data and corundum's source decide the trace. Weights stay inputs of the program, so an
entry holds for any values of them.
"""

import json
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from corundum.backends import settings
from corundum.backends.common import disk_cache
from corundum.backends.cpu import BACKEND, get_num_threads
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.program import Program, compile_program
from corundum.backends.dsl import llvm
from corundum.compiler.pipeline import dumps_graphs
from corundum.compiler.symbolic import PLANS_KEPT, SHAPES_KEPT, SizedBlueprint, bucket
from corundum.ir.spec import StridedSpec, order_of
from corundum.ir.symbolic.evaluation import Values, evaluator, source_of
from corundum.jit.calls import CallArguments
from corundum.jit.compiled import Compiled
from corundum.jit.compiled_trace import CompiledTrace, Effects, LeafKind
from corundum.jit.locking import Claim, claiming
from corundum.jit.symbolic_trace import SymbolicTrace
from corundum.jit.symbols import Kind
from corundum.modes import modes
from corundum.tensor.tensor import Tensor, new_tensor

VARIANTS = 16
"""The entries on disk for one range of sizes, whose guards differ."""


class _Convention(NamedTuple):
    """How to call a program. Tensors are known by their positions among the arguments and then the weights."""

    inputs: list[int]
    outputs: list[int]
    readers: list[tuple[bool, int, int]]
    """For each symbol of the trace: whether it is a length or else a stride, its tensor and its axis."""
    guards: str | None
    """The source of a function from those symbols to the plan's, which gives None where the trace does not hold."""

    def values(self, specs: Sequence[StridedSpec]) -> Values | None:
        read = [(specs[i].spec.shape if is_length else specs[i].strides)[axis] for is_length, i, axis in self.readers]
        own = [] if self.guards is None else evaluator(self.guards)(tuple(read))
        return None if own is None else tuple(own)


class _Loaded(NamedTuple):
    convention: _Convention
    executable: CpuExecutable
    is_symbolic: bool

    @classmethod
    def of(cls, convention: _Convention, program: Program) -> "_Loaded":
        return cls(convention, CpuExecutable(program), program.sizes is not None)

    def at(self, specs: Sequence[StridedSpec]) -> "_Loaded | None":
        """Ready to run on such tensors, if they meet the guards of its trace and of its plan."""
        convention, executable, is_symbolic = self
        if (values := convention.values(specs)) is None or (is_symbolic and not executable.admits(values)):
            return None
        executable = executable.at(values) if is_symbolic else executable
        return self._replace(executable=executable) if executable.takes([specs[i] for i in convention.inputs]) else None


class SavedPrograms:
    """Those of one function, which takes tensors last and returns a list of them."""

    def __init__(self, identify: Callable[[], str]) -> None:
        """`identify` gives a hash of all that the trace follows from, besides its tensors' layouts and the modes."""
        self._identify, self._can_save = cache(identify), True
        self._loaded: deque[tuple[str, _Loaded]] = deque(maxlen=PLANS_KEPT)
        self._sized: OrderedDict[Hashable, _Loaded] = OrderedDict()

    def run(
        self, function: Compiled[Any], fixed: Sequence[Any], arguments: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> list[Tensor] | None:
        """What `function(*fixed, *arguments)` gives, or None if it must be called. It reads no other `weights`."""
        if not self._can_save or modes.gradients or modes.autocast is not None or modes.eager or modes.detects_nans:
            return None
        tensors = [tensor._live() for tensor in (*arguments, *weights)]
        with claiming(tensors):  # Another thread's step must not show half of its update.
            storages = [tensor._data for tensor in tensors]
            for storage in storages:
                if storage.writer is not None:
                    storage.wait()
        if any([storage.shared for storage in storages[len(arguments) :]]):  # noqa: C419 - a list is faster.
            return None  # Such a weight may change unseen, so it cannot be packed.
        key = (specs := tuple([storage.strided for storage in storages])), settings()
        if (sized := self._sized.get(key)) is None:
            if (sized := self._find(function, fixed, tensors, len(arguments), specs)) is None:
                return None
            self._sized[key] = sized
            if len(self._sized) > SHAPES_KEPT:
                self._sized.popitem(last=False)
        try:
            results = sized.executable.run([storages[i] for i in sized.convention.inputs], {})
        except IndexError:  # A check has failed, and only the trace knows its error.
            return None
        return [new_tensor(results[i], None) for i in sized.convention.outputs]

    def _find(
        self,
        function: Compiled[Any],
        fixed: Sequence[Any],
        tensors: Sequence[Tensor],
        arguments: int,
        specs: Sequence[StridedSpec],
    ) -> _Loaded | None:
        """In memory, on disk, or else by tracing."""
        if dumps_graphs() or any(each.spec.device != "cpu" for each in specs):
            return None
        ranges = [(x.spec.dtype.name, [*map(bucket, x.spec.shape)], order_of(x.strides)) for x in specs[:arguments]]
        weights = [(x.spec.dtype.name, x.spec.shape, x.strides) for x in specs[arguments:]]
        versions = disk_cache.source_digest(""), np.__version__, get_num_threads()  # A plan is cut to suit them.
        key = disk_cache.name_of("cpu", str([self._identify(), versions, BACKEND.target, settings(), ranges, weights]))
        for own, loaded in list(self._loaded):
            if own == key and (sized := loaded.at(specs)):
                return sized
        vacant = None
        for variant in range(VARIANTS):
            if (entry := disk_cache.read(name := disk_cache.name_of("cpu", f"{key} {variant}"))) is None:
                vacant = name
                break
            header, _, body = entry.partition(b"\n")
            if (convention := _Convention(*json.loads(header))).values(specs) is None:
                continue
            if sized := (loaded := _Loaded.of(convention, Program.from_bytes(body))).at(specs):
                self._loaded.appendleft((key, loaded))
                return sized
        if len(set(map(id, tensors))) < len(tensors):  # A trace would take the two for one from then on.
            return None
        if (made := _compile(function, fixed, tensors, arguments)) is None:
            self._can_save = False
            return None
        if vacant and BACKEND.target == llvm.host():
            disk_cache.write(vacant, json.dumps(made[0]).encode() + b"\n" + made[1].to_bytes())
        self._loaded.appendleft((key, loaded := _Loaded.of(*made)))
        return loaded.at(specs)


def _compile(
    function: Compiled[Any], fixed: Sequence[Any], tensors: Sequence[Tensor], arguments: int
) -> tuple[_Convention, Program] | None:
    """None if the call is more than a run of machine code on these tensors."""
    claim, positions = Claim(), {id(tensor): position for position, tensor in enumerate(tensors)}
    try:
        call = CallArguments((*fixed, *tensors[:arguments]), {})
        compiled, _, read, _ = function._cache.match(call, claim)
    finally:
        claim.release()
    inputs = [positions.get(id(tensor), -1) for tensor in read]
    if not _is_pure(compiled) or -1 in inputs or not set(inputs).issuperset(range(arguments)):
        return None
    readers, guards = [], None
    if isinstance(trace := function._cache.trace_of(compiled), SymbolicTrace):
        if not all(x.kind in (Kind.LENGTH, Kind.STRIDE) and x.position < arguments for x in trace.readers):
            return None
        readers = [(x.kind is Kind.LENGTH, x.position, x.axis) for x in trace.readers]
        guards = source_of(trace.scope, trace.blueprints.symbols)
    elif compiled.values:  # Other threads have pushed its trace out.
        return None
    blueprint = compiled.blueprint
    if (blueprint := blueprint.general if isinstance(blueprint, SizedBlueprint) else blueprint).host_steps:
        return None
    outputs = [compiled.effects.made[position - len(inputs)] for _, position in compiled.result.leaves]
    return _Convention(inputs, outputs, readers, guards), compile_program(blueprint._plan, BACKEND.target)


def _is_pure(compiled: CompiledTrace) -> bool:
    """Whether the call only reads tensors, and returns new ones that are all apart."""
    assumptions, effects, leaves = compiled.assumptions, compiled.effects, compiled.result.leaves
    return (
        replace(effects, made=[]) == Effects()
        and not (compiled.scalars or assumptions.followed or assumptions.expectations or assumptions.conditions)
        and all(kind is LeafKind.TENSOR and position >= len(assumptions.inputs) for kind, position in leaves)
        and len(set(leaves)) == len(leaves)
    )
