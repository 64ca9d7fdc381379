"""Runs a GPU's kernel on this CPU, thread by thread.

The kernel's own IR becomes a coroutine that stops at each barrier and each shuffle. One warp runs until it has to wait
for the others, so a missing barrier gives a wrong result; and every other launch of a kernel goes through its blocks,
warps and threads backwards, so that a result that depends on their order differs. Every access is checked against the
shadow memory, and for the alignment that the GPU's instruction would need.
"""

import ctypes
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from llvmlite.binding import add_symbol

from corundum.backends.common.disk_cache import fetch, name_of
from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.cuda.runtime.modules import source_of
from corundum.backends.dsl import llvm
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.threads import LIBRARY_PREFIX, THREADS, WARP
from corundum.ir.dtypes import int64
from corundum.llvm_lock import LLVM_LOCK
from emulation.memory import ANYONE, SPACE, Violation, require

SHARED_LIMIT, PARAMETER_LIMIT, FRAME_BYTES = 48 << 10, 32764, 1 << 14
# The words of the state that the scheduler and the threads share. Then come a mailbox for each thread, and a handle.
THREAD, BLOCK, STOP, PROBLEM, CULPRIT, START, SHADOW, OWNER, SHARED, FRAMES, PARAMETERS, SPARE, ACCESSES = range(13)
MAIL, HANDLES = 32, 32 + THREADS
PROBLEMS = {
    1: "touched memory outside its allocations, at",
    2: "made a misaligned access, at",
    3: "has threads that stop at different barriers or shuffles, in block",
    4: "needs a larger frame than the emulator has:",
}
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()

_RUNTIME = f"""
define i64 @emulated_access(i64 %state, i64 %address, i64 %size, i64 %alignment) {{
  %words = inttoptr i64 %state to ptr
  %at.start = getelementptr i64, ptr %words, i64 {START}
  %start = load i64, ptr %at.start
  %offset = sub i64 %address, %start
  %near = icmp ult i64 %offset, {SPACE - 64}
  br i1 %near, label %look, label %outside
look:
  %at.shadow = getelementptr i64, ptr %words, i64 {SHADOW}
  %shadow = load ptr, ptr %at.shadow
  %at.owner = getelementptr i64, ptr %words, i64 {OWNER}
  %wide.owner = load i64, ptr %at.owner
  %owner = trunc i64 %wide.owner to i8
  %at.first = getelementptr i8, ptr %shadow, i64 %offset
  %at.end = getelementptr i8, ptr %at.first, i64 %size
  %at.last = getelementptr i8, ptr %at.end, i64 -1
  %first = load i8, ptr %at.first
  %last = load i8, ptr %at.last
  %same = icmp eq i8 %first, %last
  %ours = icmp eq i8 %first, %owner
  %anyones = icmp eq i8 %first, {ANYONE - 256}
  %allowed = or i1 %ours, %anyones
  %inside = and i1 %same, %allowed
  br i1 %inside, label %align, label %outside
align:
  %mask = sub i64 %alignment, 1
  %rest = and i64 %address, %mask
  %aligned = icmp eq i64 %rest, 0
  br i1 %aligned, label %fine, label %outside
fine:
  %at.count = getelementptr i64, ptr %words, i64 {ACCESSES}
  %count = load i64, ptr %at.count
  %more = add i64 %count, 1
  store i64 %more, ptr %at.count
  ret i64 %address
outside:
  %problem = phi i64 [1, %0], [1, %look], [2, %align]
  %at.problem = getelementptr i64, ptr %words, i64 {PROBLEM}
  store i64 %problem, ptr %at.problem
  %at.culprit = getelementptr i64, ptr %words, i64 {CULPRIT}
  store i64 %address, ptr %at.culprit
  %at.spare = getelementptr i64, ptr %words, i64 {SPARE}
  %spare = load i64, ptr %at.spare
  ret i64 %spare
}}
declare void @llvm.coro.resume(ptr)
define i64 @emulated_resume(i64 %word) {{
  %handle = inttoptr i64 %word to ptr
  call void @llvm.coro.resume(ptr %handle)
  ret i64 0
}}
"""

_DECLARATIONS = """
declare i64 @emulated_access(i64, i64, i64, i64) nounwind
declare token @llvm.coro.id(i32, ptr, ptr, ptr)
declare i64 @llvm.coro.size.i64()
declare ptr @llvm.coro.begin(token, ptr)
declare i8 @llvm.coro.suspend(token, i1)
"""
_ACCESS = re.compile(
    r"(?:%\w+ = load (?P<loaded>.+?),|store (?P<stored><.+?>|\w+) .*,|%\w+ = atomicrmw \w+)"
    r" ptr (?P<pointer>%\w+),.*align (?P<alignment>\d+)"
)
_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8}


class _Translation:
    """Of a kernel into `thread(state)`, which runs to its first stop and returns its handle."""

    def __init__(self, source, name):
        head, self.lines, self.count = re.search(r"define ptx_kernel .*\nentry:\n", source), [], 0
        self.lines.append(f"%words = load ptr, ptr {self.word(PARAMETERS)}")
        self.thread = self.load(THREAD)
        body = source[head.end() :].splitlines()[:-1]
        for line in body:
            if " = alloca " not in line:
                self.translate(line)
        declarations = [line for line in source[: head.start()].splitlines() if not re.search("nvvm|@shared", line)]
        start = [
            f"define ptr @{name}(ptr %state, ptr %frame) presplitcoroutine nounwind {{",
            *(line for line in body if " = alloca " in line),
            "%id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)",
            "%size = call i64 @llvm.coro.size.i64()",
            f"%large = icmp ugt i64 %size, {FRAME_BYTES}",
            "br i1 %large, label %refuse, label %begin\nrefuse:",
            f"%problem = getelementptr i64, ptr %state, i64 {PROBLEM}",
            "store i64 4, ptr %problem\nret ptr null\nbegin:",
            "%handle = call ptr @llvm.coro.begin(token %id, ptr %frame)",
            "%address = ptrtoint ptr %state to i64",
        ]
        # LLVM 22 took the result from llvm.coro.end, and reads the old form as the new.
        end = "stopped:\n%ended = call i1 @llvm.coro.end(ptr %handle, i1 false, token none)\nret ptr %handle\n}"
        text = [*declarations, _DECLARATIONS, "declare i1 @llvm.coro.end(ptr, i1, token)", *start, *self.lines, end]
        self.text = "\n".join(text).replace(f"@{LIBRARY_PREFIX}", "@")  # libdevice's functions are the C library's.

    def name(self):
        self.count += 1
        return f"emulated{self.count}"

    def emit(self, instruction):
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def word(self, number):
        return self.emit(f"getelementptr i64, ptr %state, i64 {number}")

    def load(self, number, kind="i64"):
        return self.emit(f"load {kind}, ptr {self.word(number)}")

    def stop(self, kind):
        """Each stop has a number of its own: positive for a barrier, and negative for a shuffle."""
        self.lines.append(f"store i64 {kind * (self.count + 1)}, ptr {self.word(STOP)}")
        why, resumed = self.emit("call i8 @llvm.coro.suspend(token none, i1 false)"), self.name()
        self.lines.append(f"switch i8 {why}, label %stopped [i8 0, label %{resumed}]\n{resumed}:")

    def translate(self, line):
        result = line.partition(" = ")[0]
        if line == "ret void":
            self.lines += [f"store i64 0, ptr {self.word(STOP)}", "br label %stopped"]
        elif register := re.search(r"sreg\.(tid|ctaid)\.x", line):
            self.lines.append(
                f"{result} = trunc i64 {self.thread if register[1] == 'tid' else self.load(BLOCK)} to i32"
            )
        elif "@shared" in line:
            self.lines.append(f"{result} = load ptr, ptr {self.word(SHARED)}")
        elif "nvvm.barrier0" in line:
            self.stop(1)
        elif shuffle := re.search(rf"shfl\.sync\.bfly\.i32\(i32 -1, (i32 \S+), i32 (\d+), i32 {WARP - 1}\)", line):
            require(int(shuffle[2]) < WARP, "a shuffle reaches beyond its warp")
            other = self.emit(f"xor i64 {self.thread}, {shuffle[2]}")
            own, others = (self.word(self.emit(f"add i64 {each}, {MAIL}")) for each in (self.thread, other))
            self.lines.append(f"store {shuffle[1]}, ptr {own}")
            self.stop(-1)
            self.lines.append(f"{result} = load i32, ptr {others}")
            self.stop(-1)
        elif access := _ACCESS.fullmatch(line):
            *lanes, element = (access["loaded"] or access["stored"] or "i64").strip("<>").split(" x ")
            size = _BYTES[element] * int(lanes[0] if lanes else 1)
            address = self.emit(f"ptrtoint ptr {access['pointer']} to i64")
            address = self.emit(
                f"call i64 @emulated_access(i64 %address, i64 {address}, i64 {size}, i64 {access['alignment']})"
            )
            checked = self.emit(f"inttoptr i64 {address} to ptr")
            self.lines.append(line[: access.start("pointer")] + checked + line[access.end("pointer") :])
        else:
            require("nvvm" not in line, f"the emulator does not know: {line}")
            require(
                not re.search(r"\b(load|store|atomicrmw) ", line) or re.search("ptr %(slot|word)", line),
                f"unchecked: {line}",
            )
            self.lines.append(line)


@dataclass(frozen=True)
class _Scheduler:
    version: str

    def emit(self, k):
        words, start, resume, blocks, backwards = k.parameters(5)
        state = Pointer.at(words, int64)

        def turn(number, count):
            return (backwards != 0).select(count - 1 - number, number)

        def agree(stop, first):
            with k.when(~first & (stop.value != state.load(STOP))):
                state.store(PROBLEM, k.index(3))
                state.store(CULPRIT, state.load(BLOCK))
            stop.value = state.load(STOP)
            with k.when(state.load(PROBLEM) != 0):
                k.leave()

        with k.loop(blocks) as block:
            state.store(BLOCK, turn(block, blocks))
            with k.loop(THREADS) as thread:
                state.store(HANDLES + thread, k.index(0))
            of_block = k.variable(0)
            with k.repeat() as barriers:
                with k.loop(THREADS // WARP) as warp:
                    of_warp = k.variable(0)
                    with k.repeat() as shuffles:
                        with k.loop(WARP) as lane:
                            thread = turn(warp * WARP + lane, THREADS)
                            state.store(THREAD, thread)
                            handle = state.load(HANDLES + thread)
                            with k.when(handle == 0):
                                frame = state.load(FRAMES) + thread * (FRAME_BYTES + 64)
                                state.store(HANDLES + thread, k.call(start, words, frame))
                            with k.when(handle != 0):
                                k.call(resume, handle)
                            agree(of_warp, lane == 0)
                        shuffles.until(of_warp.value >= 0)
                    agree(of_block, warp == 0)
                barriers.until(of_block.value == 0)


@cache
def _scheduler():
    """With the functions that resume a thread and check an access. Kernels find the last by its name."""
    with LLVM_LOCK:
        runtime = llvm.object_code(_RUNTIME, llvm.host())
        resume, access = llvm.load(runtime, "emulated_resume"), llvm.load(runtime, "emulated_access")
        add_symbol("emulated_access", access.address)
    return function_of(_Scheduler(_VERSION), llvm.host()), resume, access


class Processor:
    """Runs the kernels of all the emulated GPUs."""

    def __init__(self, memory):
        self._memory = memory
        self._frames = np.empty((THREADS + 2) * (FRAME_BYTES + 64), np.uint8)
        self._state = np.zeros(HANDLES + THREADS, np.int64)
        spare = -(-self._frames.ctypes.data // 64) * 64
        self._state[[START, SHADOW, SPARE, FRAMES]] = memory.start, memory.shadow_start, spare, spare + FRAME_BYTES

    @property
    def accesses(self):
        """How many loads and stores all kernels have made."""
        return int(self._state[ACCESSES])

    def run(self, kernel, blocks, words, owner):
        scheduler, resume, _ = _scheduler()
        with LLVM_LOCK:
            shared = self._memory.allocate(kernel.shared_bytes, ANYONE)
            self._state[[PROBLEM, OWNER, SHARED, PARAMETERS]] = 0, owner, shared, words.ctypes.data
            kernel.backwards = not kernel.backwards
            schedule = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(scheduler.address)
            schedule(self._state.ctypes.data, kernel.start.address, resume.address, blocks, kernel.backwards)
            self._memory.free(shared)
            if problem := self._state[PROBLEM]:
                raise Violation(f"{kernel.description} {PROBLEMS[problem]} {self._state[CULPRIT]:#x}")


@cache
class Kernel:
    """A generated kernel as this CPU's code."""

    def __init__(self, entry):
        _scheduler()
        self.backwards = False
        name = name_of("cuda", f"{_VERSION} {llvm.host()} {entry}")
        source = source_of(entry, name)
        shared = re.search(r"@shared = .*\[(\d+) x i8\]", source)
        self.description, self.shared_bytes = f"{entry.kernel}"[:400], int(shared[1]) if shared else 0
        self.words = int(re.search(r"byval\(\[(\d+) x i64", source)[1])
        require(self.shared_bytes <= SHARED_LIMIT, "a block has 48 KiB of static shared memory")
        require(8 * self.words <= PARAMETER_LIMIT, "a kernel has 32,764 bytes of parameters")
        with LLVM_LOCK:
            code = fetch(name, lambda: llvm.object_code(_Translation(source, name).text, llvm.host()))
            self.start = llvm.load(code, name)
