"""A plan with its machine code, ready to run. Between host steps, a run is one native call."""

import weakref
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

from corundum.backends.codegen.kernel import Code
from corundum.backends.codegen.llvm import Function
from corundum.backends.codegen.target import Target
from corundum.backends.common.executable import FAULT, BaseExecutable, base_of
from corundum.backends.cpu.runtime import memory
from corundum.backends.cpu.runtime.deferred import Tail, Watched, unfinished
from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.cpu.runtime.lock import LOCK
from corundum.backends.cpu.runtime.pool import LAUNCH_WORDS, shared_pool
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.compiler.passes.overlap import abandon_collectives
from corundum.compiler.plan import Buffer, BufferView, Instruction, Plan, Role
from corundum.ir.dtypes import Array
from corundum.ir.errors import LinAlgError

_LAUNCH_BYTES = LAUNCH_WORDS * 8


class _Arena:
    """Runs take turns, so all share one arena, as large as the neediest of those that have run and are still alive."""

    def __init__(self) -> None:
        self.needs: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.block = memory.fresh(0)

    def admit(self, user: Any, nbytes: int) -> None:
        self.needs[user] = nbytes
        size = self.block[0].size
        if nbytes > size or (size > memory.RECYCLED_BYTES and max(self.needs.values()) < size // 2):
            try:
                self.block = memory.fresh(max(self.needs.values()))
            except MemoryError:
                del self.needs[user]
                raise


_arena = _Arena()


class CpuExecutable(BaseExecutable):
    def __init__(self, plan: Plan, target: Target) -> None:
        super().__init__(plan)
        self._kept, self._constants = (
            memory.fresh(plan.nbytes[Role.PREPACKED]),
            memory.fresh(plan.nbytes[Role.CONSTANT]),
        )
        self._write_constants(self._constants[0])
        self._functions: set[Function] = set()
        self._arguments = [self._encode(step, target) for step in plan.steps]
        self._table = array("q")
        for step, arguments in zip(plan.steps, self._arguments, strict=True):
            function, rounds = (self._link(step.launch.entry, target), step.launch.rounds) if step.launch else (0, 0)
            self._table.extend((function, arguments.buffer_info()[0], step.chunks, rounds))
        results = [result for result, _ in self._outputs]
        self._firsts = [results.index(result) for result in range(len(self._results))]
        """An output in each result."""
        self._tail = Tail.of(plan)
        with LOCK:
            _arena.admit(self, plan.nbytes[Role.ARENA])

    def _link(self, code: Code, target: Target) -> int:
        """The address of some code, which stays loaded while this executable lives."""
        function = function_of(code, target)
        self._functions.add(function)
        return function.address

    def _base(self, buffer: Buffer) -> tuple[int, int]:
        return base_of(self._plan, buffer)

    def _encode(self, step: Instruction, target: Target) -> "array[int]":
        words = array("q")
        for argument in step.launch.flat() if step.launch else ():
            if isinstance(argument, BufferView):
                base, offset = self._base(argument.buffer)
                words.extend((base, offset + argument.offset * argument.spec.dtype.itemsize))
            else:
                words.extend((0, argument if isinstance(argument, int) else self._link(argument, target)))
        return words

    def _bases(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> "array[int]":
        self._require_planned(inputs)
        addresses = [storage.address for storage in (*inputs, *map(outputs.__getitem__, self._firsts))]
        return array("q", [0, 0, _arena.block[1], self._kept[1], self._constants[1], *addresses])

    def _storages(self, reused: Mapping[int, Any]) -> list[Any]:
        """For each output, the storage that it overwrites, or a new one."""
        outputs, blocks = list(map(reused.get, range(len(self._outputs)))), {}
        for output, storage in enumerate(outputs):
            if storage is None:
                result, strided = self._outputs[output]
                if result not in blocks:
                    blocks[result] = memory.allocate(self._results[result])
                outputs[output] = CpuStorage.within(*blocks[result], strided)
        return outputs

    def run(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[Any]:
        outputs = self._storages(reused)
        with LOCK:
            bases, tail = self._bases(inputs, outputs), self._tail and self._tail.bind(inputs, outputs, reused)
            unfinished.finish()
            if self._prepare:
                self._prepare_if_stale(inputs, self._run, bases)
            for storage in reused.values():
                storage.renew()
            try:
                for stretch in self._repeat:
                    self._run(stretch, bases, tail if stretch is self._repeat[-1] else None)
            except BaseException as error:
                abandon_collectives(self._plan.steps, error)  # Under the lock, as they may be writing to the arena.
                raise
        return outputs

    def _run(self, stretch: range, bases: "array[int]", tail: Watched | None = None) -> None:
        step = self._plan.steps[stretch.start]
        if step.action:
            step.action(*(self._view(view, bases) for view in step.reads))
            return
        if step.launch:
            passed = self._launch(stretch, bases, tail)
            if passed == len(stretch):
                return
            step = self._plan.steps[stretch[passed]]  # A check has failed. Its reference raises the error.
        assert step.primitive is not None
        arrays = step.primitive.compute([self._view(p, bases) for p in step.reads], [p.spec for p in step.writes])
        if step.launch:
            raise IndexError("An index was out of range, and another thread has changed it since.")
        for view, result in zip(step.writes, arrays, strict=True):
            self._view(view, bases)[...] = result

    def _launch(self, stretch: range, bases: "array[int]", tail: Watched | None = None) -> int:
        launches = self._table.buffer_info()[0] + stretch.start * _LAUNCH_BYTES, len(stretch), bases.buffer_info()[0]
        return unfinished.run(*launches, tail, (self, bases, _arena.block)) if tail else shared_pool().run(*launches)

    def _view(self, view: BufferView, bases: "array[int]") -> Array:
        base, offset = self._base(view.buffer)
        return memory.array_at(bases[base] + offset + view.offset * view.spec.dtype.itemsize, view.strided)

    def time_steps(self, inputs: Sequence[Any]) -> list[float]:
        outputs = self._storages({output: inputs[number] for number, output in self._plan.aliases.items()})
        seconds = []
        with LOCK:
            unfinished.finish()
            bases, self._prepared_for = self._bases(inputs, outputs), None
            for number, step in enumerate(self._plan.steps):
                start = perf_counter()
                # Made-up indices may fail their check, which then hands on zeros.
                with suppress(LinAlgError):  # Made-up matrices are singular.
                    if not step.action:  # The other ranks may not be timing.
                        (self._launch if step.launch else self._run)(range(number, number + 1), bases)
                seconds.append(perf_counter() - start)
                bases[FAULT] = 0
        return seconds
