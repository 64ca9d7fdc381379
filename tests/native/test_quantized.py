import re

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.native import targets
from corundum.native.loading import Context
from libraries import ARM, build_example, needs, run, runs_libraries

pytestmark = runs_libraries
X = np.random.default_rng(0).standard_normal((2, 64), np.float32)


class Shifted(nn.Module):
    """Its layer also has an operand that is frozen, so the export itself runs each target's integer kernels."""

    def __init__(self):
        super().__init__()
        cr.manual_seed(0)
        self.layer, self.shift = nn.Linear(64, 16), nn.Parameter(cr.random.normal(size=(2, 64)))

    def forward(self, x):
        return self.layer(x) + self.layer(self.shift)


def exported(scheme, path, target):
    """Its targets, and the result under Python, which is close to that of the floats."""
    model = cr.quantize(Shifted(), scheme)
    cr.native.export(model, X, path, target=target)
    with cr.no_grad():
        expected = model(cr.asarray(X)).numpy()
        np.testing.assert_allclose(expected, Shifted()(cr.asarray(X)), atol=0.3)
    return re.search(r"code for (.*)\.", path.with_suffix(".h").read_text())[1], expected


@pytest.mark.parametrize(("scheme", "code"), [("int8", "avx2-vnni, avx2"), ("int4-weights", "avx2")])
def test_only_integer_kernels_bring_the_targets_with_dot_products(tmp_path, scheme, code):
    found, expected = exported(scheme, tmp_path / "libmodel.so", "avx2")
    assert found == code
    assert (tmp_path / "libmodel.packed").stat().st_size < Shifted().layer.weight.spec.nbytes
    with Context(tmp_path / "libmodel.so") as context:
        np.testing.assert_allclose(context.run([X])[0], expected, atol=1e-5)


def test_what_was_prepared_for_vnni_is_right(tmp_path, monkeypatch):
    """The library's own kernels are compiled without the instruction, too."""
    avx2, compiled = targets.TARGETS["avx2"], cr.native.tables.compile_kernels
    monkeypatch.setattr(cr.native.tables, "compile_kernels", lambda codes, x: compiled(codes, x.running_on(avx2)))
    monkeypatch.setattr(cr.native.interface, "can_run", lambda k, _: targets.can_run(k, avx2))
    _, expected = exported("int8", tmp_path / "libmodel.so", "avx2-vnni")
    with Context(tmp_path / "libmodel.so") as context:
        np.testing.assert_allclose(context.run([X])[0], expected, atol=1e-5)


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
def test_an_arm_cpu_takes_dot_products_if_it_has_them(tmp_path):
    _, expected = exported("int8", tmp_path / "libmodel.so", "aarch64")
    command = build_example(tmp_path / "libmodel.so", X, "aarch64-linux-gnu-gcc")
    for cpu, target in (("cortex-a53", "aarch64"), ("neoverse-n1", "aarch64-dotprod")):
        _, runs, _, numbers = run(*ARM, "-cpu", cpu, *command).stdout.splitlines()
        assert runs == f"runs {target} code"
        np.testing.assert_allclose(np.array(numbers.split(), float), expected.ravel(), atol=1e-5)
