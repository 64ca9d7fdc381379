"""PTX to machine code for real GPUs, by NVIDIA's own compiler, which needs no driver."""

import hashlib
import re

from cuda.bindings import nvjitlink

from corundum.backends.common.disk_cache import fetch
from emulation.memory import Violation

ARCHITECTURES = ("sm_80", "sm_90")


def cubin(ptx, architecture):
    # A kernel's name is a hash of its description and of the source. Without it, equal code is compiled only once.
    ptx = re.sub(rb"\bk[0-9a-f]{40}", b"kernel", ptx)

    def compile_():
        handle = nvjitlink.create(1, [f"-arch={architecture}"])
        try:
            nvjitlink.add_data(handle, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
            nvjitlink.complete(handle)
            code = bytearray(nvjitlink.get_linked_cubin_size(handle))
            nvjitlink.get_linked_cubin(handle, code)
            return bytes(code)
        except nvjitlink.nvJitLinkError as error:
            log = bytearray(nvjitlink.get_error_log_size(handle))
            nvjitlink.get_error_log(handle, log)
            raise Violation(f"the PTX does not compile for {architecture}: {log.decode()}") from error
        finally:
            nvjitlink.destroy(handle)

    return fetch(f"{architecture}-{hashlib.sha256(ptx).hexdigest()[:40]}", compile_)
