"""What the tests of native libraries share."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.backends.dsl import llvm
from corundum.native.loading import Context

runs_libraries = pytest.mark.skipif(
    sys.platform != "linux" or not llvm.host().is_x86 or llvm.host().vector_bytes < 32,
    reason="it loads libraries for Linux and AVX2",
)
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {' and '.join(programs)}")


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def build_example(library, x, compiler):
    """The command that runs the C example on `x`."""
    folder, source = library.parent, Path(__file__).parents[1] / "examples" / "run_library.c"
    shared = [f"-L{folder}", "-lmodel", "-Wl,-rpath,$ORIGIN"]
    linking = [library, "-lm", "-pthread"] if library.suffix == ".o" else shared
    assert not run(compiler, "-std=c99", *STRICT, source, f"-I{folder}", *linking, "-o", folder / "example").stderr
    x.tofile(folder / "input.bin")
    return [folder / "example", folder / "libmodel.packed", ",".join(map(str, x.shape)), folder / "input.bin"]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def opened(module, examples, folder, lengths=None, name="libmodel.so", **options):
    """`lengths` are those of the first input's first axes."""
    module = module if isinstance(module, nn.Module) else Function(module)
    first = "input_0" if isinstance(examples, tuple) else "input"
    axes = {first: dict(enumerate(lengths))} if lengths else None
    cr.native.export(
        module, examples, folder / name, dynamic_axes=axes, lengths=lengths, **{"target": "avx2"} | options
    )
    return Context(folder / name, threads=2)


class Encoder(nn.Module):
    """From tokens, `[batch, length]`, to scores. At 3 by 8 its layer has work for several threads."""

    def __init__(self):
        super().__init__()
        cr.manual_seed(0)
        self.table, self.layer = nn.Embedding(50, 200), nn.Linear(200, 200)

    def forward(self, tokens):
        return cr.log(1 + cr.abs(self.layer(self.table(tokens))[..., :4]))

    def expected(self, tokens):
        table, weight, bias = (np.asarray(x.detach(), np.float64) for x in self.parameters())
        return np.log1p(abs(table[tokens] @ weight.T + bias))[..., :4]


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, 50, shape)


def export_encoder(path, **options):
    """The batches share a plan. Further plans would only cost time."""
    axes, lengths = {"tokens": {0: "batch"}}, {"batch": range(3, 5)}
    names = {"input_names": ["tokens"], "output_names": ["scores"]}
    cr.native.export(Encoder(), tokens(3, 8), path, dynamic_axes=axes, lengths=lengths, **names, **options)
    return path
