"""Generated kernels as the driver's functions. They are cached as PTX, which the driver compiles for its own GPU."""

import re
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from corundum.backends.common.disk_cache import fetch, name_of
from corundum.backends.cuda.runtime import driver
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.launch import Entry, LibraryCall, Prepared, UnsupportedCallError
from corundum.backends.dsl import llvm
from corundum.backends.dsl.threads import GPU, LIBRARY_PREFIX, Threads
from corundum.ir.errors import DeviceError
from corundum.wording import install

_compiling = threading.Lock()  # LLVM's target machine serves one thread at a time.


@cache
def _libdevice(names: frozenset[str]) -> bytes:
    """Some of NVIDIA's mathematics library, as bitcode. Reading all of it takes ten times as long as a kernel."""
    finder = driver.extra("cuda.pathfinder")
    try:
        return llvm.excerpt(Path(finder.find_bitcode_lib("device")).read_bytes(), names, GPU)
    except finder.BitcodeLibNotFoundError as error:
        raise DeviceError(f"NVIDIA's libdevice is missing. {install('cuda')}") from error


def source_of(entry: Entry, name: str) -> str:
    k = Threads()
    entry.emit(k)
    return k.source(name)


def ptx_of(entry: Entry) -> tuple[str, bytes]:
    """The kernel's name and its code."""
    name = name_of("cuda", str(entry))

    def make() -> bytes:
        source = source_of(entry, name)
        called = frozenset(re.findall(rf"@({LIBRARY_PREFIX}\w+)", source))
        with _compiling:
            return llvm.assembly(source, GPU, _libdevice(called) if called else None).encode()

    return name, fetch(name, make)


@cache
def function_of(device: Device, entry: Entry) -> Any:
    name, ptx = ptx_of(entry)
    return driver.call("cuModuleGetFunction", driver.call("cuModuleLoadData", ptx + b"\0"), name.encode())


@lru_cache(4096)
def prepared(device: Device, call: LibraryCall) -> Prepared:
    return call.prepare(device)


@lru_cache(4096)
def is_supported(device: Device, call: LibraryCall) -> bool:
    """Only the library knows, as that depends on its version and on the GPU."""
    try:
        with device:
            prepared(device, call)
    except UnsupportedCallError:
        return False
    return True
