"""The functions that `header.py` declares, in the kernels' DSL.

A library has no variables of its own: all that changes is in a context. So contexts need no lock between them, and a
forked child has only to notice that a context's threads are another process's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import accumulate

from corundum.backends.cpu.runtime.posix_pool import own_scratch, pool_bytes, run_on_pool, start_pool, stop_pool
from corundum.backends.cpu.runtime.workers import COMMAND_WORDS, MOST_THREADS
from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import Slot
from corundum.ir.dtypes import bool_, int32, int64
from corundum.native import weights
from corundum.native.header import DTYPE_NUMBERS, Port, Signature, Status, in_words
from corundum.native.linker import Emitter, Function, Image, address, compile_functions, compile_kernels
from corundum.native.tables import LibrarySlot, Number, PlanWord, Table, Tables, expand, failure_of
from corundum.native.targets import can_run

# Linux has the same numbers on both architectures.
_READ_ONLY = 0o2004000  # With O_CLOEXEC; and O_NONBLOCK, or a pipe's name would block.
_PROT_READ, _PROT_READ_WRITE, _MAP_PRIVATE, _MAP_ANONYMOUS, _MAP_FAILED = 1, 3, 2, 0x20, -1
_SEEK_END, _MADV_HUGEPAGE = 2, 14
_HUGE_BYTES = 4 << 20
"""From this size on, memory asks for huge pages, as NumPy's does."""
_CPU_SET_WORDS = 128

_PATH_BYTES = 4096
"""Linux's limit. A message shows no more of a path, and so has room for the cause."""
_MESSAGE_BYTES = _PATH_BYTES + 1024
_TENSOR_WORDS = 3
_DATA, _KIND, _SHAPE, _LEAST, _MOST, _ELEMENT_BYTES = range(6)
"""The words of a `corundum_info`, which has its name where a `corundum_tensor` has its data."""


class _Word(IntEnum):
    """Those of a context. Its arrays follow."""

    OPENED = 0  # The status of opening.
    RUNNER = 1  # The process in which a run is under way, or zero.
    PROCESS = 2  # The one that has the pool's threads.
    THREADS, TARGET, PLANS, PLAN_COUNT = range(3, 7)
    PLAN = 7  # The one whose commands are expanded, for the lengths that the context holds.
    POOL, WEIGHTS, ARENA, RESULTS, SPARE = range(8, 18, 2)  # Mappings: each is an address, then a size.
    ARRAYS = 18


_MAPPINGS = _Word.POOL, _Word.WEIGHTS, _Word.ARENA, _Word.RESULTS, _Word.SPARE


class _Context:
    """A context, within one function. `words` are the lengths of its arrays."""

    def __init__(self, k: Kernel, image: Image, start: Register, words: Sequence[int]) -> None:
        self.k, self._image, self.words = k, image, Pointer.at(start, int64)
        arrays = [self.words + offset for offset in accumulate(words[:-1], initial=int(_Word.ARRAYS))]
        self.message, self.lengths, self.numbers, self.slots, self.commands, self.operands = arrays

    def __getitem__(self, word: int) -> Register:
        return self.words.load(int(word))

    def __setitem__(self, word: int, value: Index) -> None:
        """In order, as a fork may copy the context between any two writes."""
        self.words.store_release(int(word), self.k.index(value))

    def text(self, text: str) -> Register:
        return address(self.k, self._image.text(text))

    def fail_if(self, condition: Register | bool, status: Status, message: str, *arguments: Index | str) -> None:
        """Return from the function. `message` is a format for `printf`, so the model's names are arguments."""
        with self.k.when(condition):
            words = [self.text(each) if isinstance(each, str) else each for each in arguments]
            self.k.call_c("snprintf", self.message, _MESSAGE_BYTES, self.text(message), *words)
            self.k.leave(status)

    def unmap(self, word: int) -> None:
        start, nbytes = self[word], self[word + 1]
        self[word + 1] = 0
        with self.k.when(nbytes != 0):
            self.k.call_c("munmap", start, nbytes)

    def allocate(self, word: int, nbytes: Register) -> None:
        """Zeros, in place of what the mapping held."""
        self.unmap(word)
        start = self.k.call_c("mmap", 0, nbytes, _PROT_READ_WRITE, _MAP_PRIVATE | _MAP_ANONYMOUS, -1, 0)
        self.fail_if(start == _MAP_FAILED, Status.NO_MEMORY, "%ld bytes of memory cannot be allocated: %m.", nbytes)
        with self.k.when(nbytes >= _HUGE_BYTES):
            self.k.call_c("madvise", start, nbytes, _MADV_HUGEPAGE)
        self[word], self[word + 1] = start, nbytes

    def reserve(self, word: int, nbytes: Register) -> Register:
        with self.k.when(self[word + 1] < nbytes.maximum(1)):
            self.allocate(word, nbytes.maximum(1))
        return self[word]


def _int(parameter: Register) -> Register:
    return parameter.astype(int32).astype(int64)


def _allowed_cpus(k: Kernel) -> Register:
    cpus, count = Pointer(k, int64, k.reserve(f"[{_CPU_SET_WORDS} x i64]")), k.variable(0)
    failure = k.call_c("sched_getaffinity", 0, 8 * _CPU_SET_WORDS, cpus, result=int32)
    with k.when(failure == 0), k.loop(_CPU_SET_WORDS) as word:
        count.value += cpus.load(word).intrinsic("ctpop")
    return count.value.maximum(1).minimum(MOST_THREADS)


@dataclass
class Interface:
    image: Image
    signature: Signature
    tables: Tables
    targets: Mapping[str, tuple[Target, Table]]
    header: bytes
    """That of the weights' file."""
    file_bytes: int

    def link(self) -> dict[str, Function]:
        """Add the functions to the image, and return them by their names without the prefix."""
        emitters: dict[str, Emitter] = {
            "open": self._open,
            "input": partial(self._describe, self.signature.inputs),
            "output": partial(self._describe, self.signature.outputs),
            "run": self._run,
            "error": self._error,
            "target": self._target,
            "close": self._close,
        }
        objects = compile_functions(emitters.values(), self.image.target)
        return dict(zip(emitters, map(self.image.link, objects), strict=True))

    def _linked(self, k: Kernel, code: Code) -> Register:
        return address(k, self.image.link(*compile_kernels([code], self.image.target)).offset)

    def _call(self, k: Kernel, emit: Emitter, *arguments: Register) -> Register:
        """Run `emit` as a function of its own, so that it may return early."""
        return k.call(address(k, self.image.link(*compile_functions([emit], self.image.target)).offset), *arguments)

    @property
    def _array_words(self) -> list[int]:
        tables, lengths = self.tables, len(self.signature.lengths)
        table_words = [COMMAND_WORDS * tables.most_commands, 2 * tables.most_operands]
        return [_MESSAGE_BYTES // 8, lengths, tables.most_numbers, tables.most_slots, *table_words]

    def _context(self, k: Kernel, start: Register) -> _Context:
        return _Context(k, self.image, start, self._array_words)

    def _open(self, k: Kernel) -> None:
        path, threads, out = k.parameters(3)
        with k.when(out == 0):
            k.leave(Status.BAD_ARGUMENT)
        Pointer.at(out, int64).store(0, start := k.call_c("calloc", _Word.ARRAYS + sum(self._array_words), 8))
        with k.when(start == 0):
            k.leave(Status.NO_MEMORY)
        self._context(k, start)[_Word.OPENED] = status = self._call(k, self._prepare, start, path, _int(threads))
        k.leave(status)

    def _prepare(self, k: Kernel) -> None:
        start, path, threads = k.parameters(3)
        context, blocks, count = self._context(k, start), k.variable(0), k.variable(0)
        context.fail_if(path == 0, Status.BAD_ARGUMENT, "The path of the weights is null.")
        problem = f"The number of threads must be between 0 and {MOST_THREADS}, not %ld."
        context.fail_if(~threads.within(MOST_THREADS + 1), Status.BAD_ARGUMENT, problem, threads)
        for name, (target, table) in reversed(list(self.targets.items())):
            with k.when(can_run(k, target)):
                context[_Word.TARGET], context[_Word.PLANS] = context.text(name), address(k, table.plans)
                context[_Word.PLAN_COUNT], count.value = table.length, k.index(len(table.blocks))
                blocks.value = address(k, self.image.words(word for block in table.blocks for word in block))
        problem = f"This CPU cannot run the library, which has code for {', '.join(self.targets)}."
        context.fail_if(context[_Word.TARGET] == 0, Status.BAD_CPU, problem)
        context[_Word.THREADS] = (threads == 0).select(_allowed_cpus(k), threads)
        self._start_threads(context, k.call_c("getpid", result=int32))
        file = k.call_c("open", path, _READ_ONLY, result=int32)
        context.fail_if(file < 0, Status.BAD_WEIGHTS, f"%.{_PATH_BYTES}s cannot be opened: %m.", path)
        status = self._call(k, self._map_weights, start, path, file, blocks.value, count.value)
        k.call_c("close", file)
        k.leave(status)

    def _start_threads(self, context: _Context, process: Register) -> None:
        k, threads = context.k, context[_Word.THREADS]
        context.allocate(_Word.POOL, k.index(pool_bytes(threads)))
        start_pool(k, Pointer.at(context[_Word.POOL], int64), threads, partial(self._linked, k))
        context[_Word.PROCESS] = process

    def _map_weights(self, k: Kernel) -> None:
        """The blocks are read for their checksums, and not through the mapping, so that they do not become resident."""
        start, path, file, blocks, count = k.parameters(5)
        context = self._context(k, start)
        buffer = own_scratch(Pointer.at(context[_Word.POOL], int64))

        def refuse_if(condition: Register, problem: str, *arguments: Index) -> None:
            context.fail_if(condition, Status.BAD_WEIGHTS, f"%s {problem}", path, *arguments)

        def differs(expected: bytes) -> Register:
            return k.call_c("memcmp", buffer, address(k, self.image.put(expected)), len(expected), result=int32) != 0

        refuse_if((read := k.call_c("pread", file, buffer, len(self.header), 0)) < 0, "cannot be read: %m.")
        refuse_if((read < len(self.header)) | differs(weights.MAGIC), "is not a file of packed weights.")
        refuse_if(differs(self.header), "does not belong to this library. Use the file that was written with it.")
        nbytes = k.call_c("lseek", file, 0, _SEEK_END)
        refuse_if(nbytes != self.file_bytes, f"is damaged: it has %ld bytes, not {self.file_bytes}.", nbytes)
        with k.loop(count) as number:
            offset, size, expected = (Pointer.at(blocks, int64).load(3 * number + word) for word in range(3))
            total = k.variable(0)
            with k.loop(0, size, weights.PIECE_BYTES) as done:
                piece = (size - done).minimum(weights.PIECE_BYTES)
                refuse_if(k.call_c("pread", file, buffer, piece, offset + done) != piece, "cannot be read whole.")
                total.value = weights.add_to_checksum(k, total.value, buffer, piece)
            refuse_if(total.value != expected, "is damaged: a checksum does not match.")
        mapping = k.call_c("mmap", 0, nbytes, _PROT_READ, _MAP_PRIVATE, file, 0)
        refuse_if(mapping == _MAP_FAILED, "cannot be mapped: %m.")
        context[_Word.WEIGHTS], context[_Word.WEIGHTS + 1] = mapping, nbytes

    def _describe(self, ports: Sequence[Port], k: Kernel) -> None:
        index, out = k.parameters(2)
        info, image = Pointer.at(out, int64), self.image
        for number, (name, dtype, shape) in enumerate(ports):
            with k.when((_int(index) == number) & (out != 0)):
                info.store(_DATA, address(k, image.text(name)))
                _store_kind(info, k.index(DTYPE_NUMBERS[dtype]), k.index(-1 if shape is None else len(shape)))
                info.store(_SHAPE, address(k, image.words(n if isinstance(n, int) else -1 for n in shape or ())))
                for word, end in ((_LEAST, 0), (_MOST, -1)):
                    limits = [self.signature.lengths[n][end] if isinstance(n, str) else n or 0 for n in shape or ()]
                    info.store(word, address(k, image.words(limits)) if ports is self.signature.inputs else k.index(0))
                info.store(_ELEMENT_BYTES, k.index(dtype.itemsize))
                k.leave(Status.OK)
        k.leave(Status.BAD_ARGUMENT)

    def _run(self, k: Kernel) -> None:
        start, *arguments = k.parameters(5)
        with k.when(start == 0):
            k.leave(Status.BAD_ARGUMENT)
        context, process = self._context(k, start), k.call_c("getpid", result=int32)
        with k.when(context[_Word.OPENED] != 0):
            k.leave(context[_Word.OPENED])
        with k.when(context.words.update_atomic("xchg", int(_Word.RUNNER), process) == process):
            k.leave(Status.BUSY)
        status = self._call(k, self._run_alone, start, *arguments, process)
        context[_Word.RUNNER] = 0
        k.leave(status)

    def _run_alone(self, k: Kernel) -> None:
        start, inputs, input_count, outputs, output_count, process = k.parameters(6)
        context, signature = self._context(k, start), self.signature
        context.message.store(0, k.index(0))
        for side, array, count, ports in (
            ("inputs", inputs, _int(input_count), signature.inputs),
            ("outputs", outputs, _int(output_count), signature.outputs),
        ):
            context.fail_if(array == 0, Status.BAD_ARGUMENT, f"The array of {side} is null.")
            problem = f"The number of {side} must be {len(ports)}, not %ld."
            context.fail_if(count != len(ports), Status.BAD_ARGUMENT, problem, count)
        tensors = [Pointer.at(inputs, int64) + _TENSOR_WORDS * number for number in range(len(signature.inputs))]
        lengths: dict[str, Register] = {}
        for tensor, port in zip(tensors, signature.inputs, strict=True):
            self._check(context, tensor, port, lengths)
        plan = self._plan(context, [lengths[name] for name in signature.lengths])
        with k.when(context[_Word.PROCESS] != process):  # Threads do not survive a fork.
            self._start_threads(context, process)
        self._fill_slots(context, [tensor.load(_DATA) for tensor in tensors])
        pool, count = Pointer.at(context[_Word.POOL], int64), plan.load(int(PlanWord.COUNT))
        passed = run_on_pool(k, pool, context.commands, count, context.slots, partial(self._linked, k))
        with k.when(passed < count):
            context.fail_if(True, Status.BAD_VALUE, "%s", failure_of(k, plan, passed))
        for number, (port, first) in enumerate(zip(signature.outputs, self.tables.output_numbers, strict=True)):
            tensor, numbers = Pointer.at(outputs, int64) + _TENSOR_WORDS * number, context.numbers + first
            tensor.store(_DATA, context[_Word.RESULTS] + numbers.load(0))
            _store_kind(tensor, k.index(DTYPE_NUMBERS[port.dtype]), numbers.load(1))
            tensor.store(_SHAPE, (numbers + 2).address)

    def _check(self, context: _Context, tensor: Pointer, port: Port, lengths: dict[str, Register]) -> None:
        """It adds to `lengths` the dynamic axes that this input is the first to have."""

        def refuse_if(condition: Register, problem: str, *arguments: Index | str) -> None:
            context.fail_if(condition, Status.BAD_SHAPE, f"The input %s {problem}.", str(port), *arguments)

        declared, is_empty = port.shape or (), context.k.constant(False, bool_)
        dtype, rank = (_int((tensor + _KIND).cast(int32).load(half)) for half in range(2))
        refuse_if(dtype != DTYPE_NUMBERS[port.dtype], f"has the dtype {DTYPE_NUMBERS[port.dtype]}, not %ld", dtype)
        refuse_if(rank != len(declared), f"has the rank {len(declared)}, not %ld", rank)
        shape = tensor.load(_SHAPE)
        context.fail_if((shape == 0) & (rank != 0), Status.BAD_ARGUMENT, "The shape of %s is null.", port.name)
        for axis, wanted in enumerate(declared):
            length, given = Pointer.at(shape, int64).load(axis), f"was given the length %ld on axis {axis}"
            is_empty |= length == 0
            if not isinstance(wanted, str):
                refuse_if(length != wanted, given, length)
            elif wanted in lengths:
                refuse_if(length != lengths[wanted], f"{given}, but %s is already %ld", length, wanted, lengths[wanted])
            else:
                taken, lengths[wanted] = self.signature.lengths[wanted], length
                distance = length - taken.start
                is_taken = distance.within(taken[-1] - taken.start + 1) & (distance % taken.step == 0)
                refuse_if(~is_taken, f"{given}, and the library takes {in_words(taken)}", length)
        context.fail_if(
            (tensor.load(_DATA) == 0) & ~is_empty, Status.BAD_ARGUMENT, "The data of %s is null.", port.name
        )

    def _plan(self, context: _Context, lengths: Sequence[Register]) -> Pointer:
        """The first whose guards these lengths meet. Its commands are expanded, unless the last run's serve."""
        k, is_stale = context.k, context[_Word.PLAN] == 0
        for position, length in enumerate(lengths):
            is_stale |= context.lengths.load(position) != length
        with k.when(is_stale):
            context.words.update_atomic("xchg", int(_Word.PLAN), 0)
            for position, length in enumerate(lengths):
                context.lengths.store(position, length)
            number, plans = k.variable(0), Pointer.at(context[_Word.PLANS], int64)
            named = [each for pair in zip(self.signature.lengths, lengths, strict=True) for each in pair]
            problem = f"The model does not take inputs where {' and '.join(['%s is %ld'] * len(lengths))}."
            with k.repeat() as loop:
                context.fail_if(number.value == context[_Word.PLAN_COUNT], Status.BAD_SHAPE, problem, *named)
                plan = plans + number.value * len(PlanWord)
                loop.until(k.call(address(k, plan.load(int(PlanWord.SIZES))), context.lengths, context.numbers) != 0)
                number.value += 1
            expand(k, plan, context.numbers, context.commands, context.operands)
            context[_Word.PLAN] = plan.address
        return Pointer.at(context[_Word.PLAN], int64)

    def _fill_slots(self, context: _Context, inputs: Sequence[Register]) -> None:
        k, reads_results = context.k, context.k.constant(False, bool_)
        for data in inputs:
            reads_results |= (data - context[_Word.RESULTS]).within(context[_Word.RESULTS + 1])
        with k.when(reads_results):  # The last run's outputs are inputs now, so they must outlast this run.
            results, spare = ((context[word], context[word + 1]) for word in (_Word.RESULTS, _Word.SPARE))
            context[_Word.RESULTS + 1] = context[_Word.SPARE + 1] = 0
            for word, (start, nbytes) in ((_Word.RESULTS, spare), (_Word.SPARE, results)):
                context[word], context[word + 1] = start, nbytes
        k.call_c("memset", context.slots, 0, 8 * self.tables.most_slots)
        slots = {
            Slot.ARENA: context.reserve(_Word.ARENA, context.numbers.load(int(Number.ARENA_BYTES))),
            LibrarySlot.RESULTS: context.reserve(_Word.RESULTS, context.numbers.load(int(Number.RESULT_BYTES))),
            LibrarySlot.WEIGHTS: context[_Word.WEIGHTS],
            LibrarySlot.IMAGE: address(k, 0),
            LibrarySlot.NUMBERS: context.numbers.address,
        }
        for slot, value in (*slots.items(), *enumerate(inputs, LibrarySlot.INPUTS)):
            context.slots.store(int(slot), value)

    def _error(self, k: Kernel) -> None:
        (start,) = k.parameters(1)
        context = self._context(k, start)
        k.leave((start == 0).select(context.text("There is no context."), context.message.address))

    def _target(self, k: Kernel) -> None:
        (start,) = k.parameters(1)
        context = self._context(k, start)
        with k.when(start != 0), k.when(context[_Word.TARGET] != 0):
            k.leave(context[_Word.TARGET])
        k.leave(context.text(""))

    def _close(self, k: Kernel) -> None:
        (start,) = k.parameters(1)
        with k.when(start != 0):
            context = self._context(k, start)
            with k.when(context[_Word.PROCESS] == k.call_c("getpid", result=int32)):
                stop_pool(k, Pointer.at(context[_Word.POOL], int64))
            for word in _MAPPINGS:
                context.unmap(word)
            k.call_c("free", start)


def _store_kind(record: Pointer, dtype: Register, rank: Register) -> None:
    for half, number in enumerate((dtype, rank)):
        (record + _KIND).cast(int32).store(half, number.astype(int32))
