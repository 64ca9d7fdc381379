"""Finding NVIDIA's libraries, which are optional."""

from typing import Any

from corundum.backends.cuda.runtime.driver import extra
from corundum.ir.errors import DeviceError
from corundum.wording import install


def load(bindings: str, *libraries: str) -> Any:
    """The module `bindings`, once the shared libraries that it calls are in the process.

    Left to itself, cuDNN's front end would not find all that pip has installed.
    """
    pathfinder = extra("cuda.pathfinder")
    for library in libraries:
        try:
            pathfinder.load_nvidia_dynamic_lib(library)
        except (OSError, RuntimeError) as error:
            raise DeviceError(f"NVIDIA's library {library} did not load. {install('cuda')}") from error
    return extra(bindings)
