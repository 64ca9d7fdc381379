#!/usr/bin/env python3
"""Runs corundum from a checkout, on a machine that has only Python. The first use installs it into .venv.

python3 run.py train [OPTIONS]    the command line, as `corundum train`; likewise the other commands
python3 run.py test [OPTIONS]     the tests, on every core, with pytest's options
python3 run.py install [EXTRAS]   adds extras, such as plot. A command that cannot do without one installs it itself
"""

import importlib
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SCRIPT = Path(__file__).resolve()
ROOT = SCRIPT.parent
PROJECT = ROOT / "pyproject.toml"
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "installed-from.txt"
PATIENCE = 5
"""Seconds between the signs that an installation is still going."""


def source() -> bytes:
    return os.fsencode(ROOT) + b"\n" + PROJECT.read_bytes() + b"\n"


def installed() -> set:
    """The extras, and "" for corundum itself, that this very pyproject.toml installed from this very folder."""
    stamp = STAMP.read_bytes() if PYTHON.exists() and STAMP.exists() else b""
    return {"", *stamp[len(source()) :].decode().split()} if stamp.startswith(source()) else set()


def known_extras() -> list:
    project = importlib.import_module("tomllib").loads(PROJECT.read_text(encoding="utf-8"))
    return list(project["project"]["optional-dependencies"])


def show(command: list) -> None:
    """Run a step of the installation. Standard output belongs to the command that follows, which may promise JSON."""
    start = time.monotonic()
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr) as step:
        while step.returncode is None:
            try:
                step.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                print(f"Still installing, after {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    if step.returncode:
        sys.exit(f"Setting up failed at: {shlex.join(command)}")


def set_up(extras: set) -> None:
    with PROJECT.open("rb") as lock:
        with suppress(ImportError, OSError):  # Under mpiexec, every rank comes here. Windows has no such lock.
            fcntl = importlib.import_module("fcntl")
            fcntl.flock(lock, fcntl.LOCK_EX)
        present = installed()
        if present >= extras | {""}:
            return
        missing = ",".join(sorted(extras - present))
        target = f"[{missing}]" if missing else ""
        print(f"Installing corundum{target} and its dependencies into {VENV}", file=sys.stderr, flush=True)
        if not present and not is_inside():
            show([sys.executable, "-m", "venv", str(VENV)])
        options = ["--disable-pip-version-check", "--progress-bar=off", "--editable"]
        show([str(PYTHON), "-m", "pip", "install", *options, f".{target}"])
        STAMP.write_bytes(source() + " ".join(sorted(present | extras)).encode())


def is_inside() -> bool:
    return Path(sys.prefix).resolve() == VENV.resolve()


def become(arguments: list) -> None:
    command = [str(PYTHON), *arguments]
    if os.name == "posix":
        sys.stdout.flush()
        os.execv(PYTHON, command)  # Signals then reach the command itself. Windows has no true exec.
    sys.exit(subprocess.call(command))


def run_command(arguments: list) -> None:
    """If it fails for want of an extra, install that and start again."""
    present = installed()

    def provide(extra: str) -> None:
        if extra in known_extras() and extra not in present:
            print(f"This command needs the extra {extra}.", file=sys.stderr)
            set_up({extra})
            become([str(SCRIPT), *arguments])

    script = shlex.quote(str(SCRIPT)) if Path.cwd() != ROOT else SCRIPT.name
    wording = importlib.import_module("corundum.wording")
    wording.installer = lambda extra: f"python3 {script} install {extra}"
    importlib.import_module("corundum.cli").main(arguments, provide)


def main(arguments: list) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - no installer has checked the version yet.
        sys.exit(f"corundum needs Python 3.11 or newer, and this is {sys.version.split()[0]}.")
    if not arguments:
        sys.exit(__doc__)
    command, *options = arguments
    if command == "install":
        unknown = [extra for extra in options if extra not in known_extras()]
        if unknown:
            sys.exit(f"There is no extra {unknown[0]}. Choose from {', '.join(known_extras())}.")
        set_up(set(options))
    elif command == "test":
        set_up({"test"})
        os.chdir(ROOT)
        become(["-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", *options])
    else:
        set_up(set())
        if not is_inside():
            become([str(SCRIPT), *arguments])
        run_command(arguments)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
