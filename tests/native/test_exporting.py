import re
from itertools import product

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.native import coverage, targets
from corundum.native.loading import Context, LibraryError
from libraries import STRICT, Encoder, Function, export_encoder, needs, opened, run, runs_libraries, tokens

pytestmark = runs_libraries


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_every_length_has_a_plan_and_each_branch_its_own(tmp_path):
    def function(x, library=cr):
        rows, columns = x.shape
        x = x[:, 1:] if columns > 3 else x
        return library.permute_dims(x, (1, 0)) * (columns**-0.5 + (rows - 5) // 2)

    with opened(function, normal(2, 3), tmp_path, {"rows": range(3), "columns": range(3, 6)}) as context:
        for shape in product(range(3), range(3, 6)):
            np.testing.assert_array_equal(context.run([x := normal(*shape)])[0], function(x, np), strict=True)


def test_lengths_that_the_model_refuses_are_errors(tmp_path):
    def function(x):
        if len(x) > 12:
            raise ValueError("too long")
        return x.reshape(-1, 3) + float(len(x))  # It also needs a plain number.

    with opened(function, normal(6), tmp_path, {"n": range(2, 100, 2)}) as context:
        for n in (6, 12):
            np.testing.assert_array_equal(context.run([normal(n)])[0], normal(n).reshape(-1, 3) + n)
        for n, message in ((8, "does not take inputs where n is 8"), (9, "6 to 12 in steps of 2"), (18, "6 to 12")):
            with pytest.raises(LibraryError, match=message):
                context.run([normal(n)])


def test_loops_branches_and_odd_outputs(tmp_path):
    def function(x, limit):
        grown = cr.while_loop(lambda n: n < limit, lambda n: n * 2, cr.ones(()))
        _, sums = cr.scan(lambda total, row: (total + row, total + row), cr.zeros(2), x)
        return cr.cond(grown > 5, lambda: sums, lambda: -sums), grown, x, x[:0], cr.arange(3)

    x = normal(4, 2)
    with opened(function, (x, np.float32([1]).reshape(())), tmp_path) as context:
        for limit, grown, sign in ((3, 4, -1), (1000, 1024, 1)):
            results = context.run([x, np.array(limit, np.float32)])
            for result, expected in zip(results, (sign * x.cumsum(0), grown, x, x[:0], range(3)), strict=True):
                np.testing.assert_array_equal(result, expected)


def test_axes_of_one_name_must_agree_and_a_rank_may_vary(tmp_path):
    axes, x = {"input_0": {0: "n"}, "input_1": {0: "n"}}, normal(2, 1)
    module, path = Function(lambda a, b: (a + b).squeeze()), tmp_path / "libmodel.so"
    cr.native.export(module, (x, x), path, dynamic_axes=axes, lengths={"n": range(1, 3)}, target="avx2")
    with Context(path) as context:
        assert [context.run([y, y])[0].tolist() for y in (x, x[:1])] == [(2 * x[:, 0]).tolist(), 2 * x[0, 0]]
        with pytest.raises(LibraryError, match="length 1 on axis 0, but n is already 2"):
            context.run([x, x[:1]])


def test_avx512s_packing_and_microkernels_in_avx2s_instructions(library, tmp_path, monkeypatch):
    """It is also the first target that the CPU can run, so it is chosen."""
    monkeypatch.setitem(targets.TARGETS, "avx512", targets.TARGETS["avx512"].running_on(targets.TARGETS["avx2"]))
    path = export_encoder(tmp_path / "libmodel.so")
    assert path.with_suffix(".packed").read_bytes() == library.with_suffix(".packed").read_bytes()
    with Context(path) as context:
        assert context.target == "avx512"
        np.testing.assert_allclose(context.run([tokens(3, 8)])[0], Encoder().expected(tokens(3, 8)), atol=1e-5)


def test_the_file_has_each_weight_once_for_each_form(library):
    table, layer = 50 * 200 * 4, 200 * 200 * 4
    assert table + 2 * layer < library.with_suffix(".packed").stat().st_size < table + 2.3 * layer


@needs("cc", "c++")
def test_names_stay_text_in_the_header(tmp_path):
    names = ["*/ #error in /*", "a\\\n#error out ??/\né%n"]
    opened(cr.negative, normal(2), tmp_path, name="lib2 a-b.so", input_names=names[:1], output_names=names[1:]).close()
    header = tmp_path / "lib2 a-b.h"
    assert "int model_2_a_b_open(" in header.read_text("ascii")
    run("cc", "-std=c99", *STRICT, "-fsyntax-only", "-xc", header)
    run("c++", *STRICT, "-fsyntax-only", "-xc++", header)


@needs("readelf")
def test_it_needs_only_the_c_and_maths_libraries(library):
    shown = run("readelf", "--all", "--wide", library)
    assert not shown.stderr
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", shown.stdout) == ["libm.so.6", "libc.so.6"]
    assert "RWE" not in shown.stdout


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", cr.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


ROWS = {"dynamic_axes": {"input": {0: "n"}}}


@pytest.mark.parametrize(
    ("module", "options", "error", "message"),
    [
        (Function(cr.linalg.inv), {}, cr.native.ExportError, "run in NumPy: .*(inv|solve)"),
        (Counter(), {}, cr.native.ExportError, "changes 'calls'"),
        (Function(lambda x: x + cr.random.normal(size=(2,))), {}, cr.native.ExportError, "random state"),
        (nn.ReLU(), ROWS, ValueError, r"dynamic axes are \['n'\], and lengths has \[\]"),
        (nn.ReLU(), ROWS | {"lengths": {"n": 8}}, TypeError, "must be a range"),
        (nn.ReLU(), ROWS | {"lengths": {"n": range(4, 2)}}, ValueError, "must rise"),
        (nn.ReLU(), ROWS | {"lengths": {"n": range(1, 2**30)}}, cr.native.ExportError, "at most 4,194,304 shapes"),
        (Function(lambda x: x.reshape(4)), ROWS | {"lengths": {"n": range(3, 9)}}, cr.ShapeError, "reshape"),
        (Function(lambda x: x * float(len(x))), ROWS | {"lengths": {"n": range(9)}}, cr.native.ExportError, "4 traces"),
        (Function(lambda x: [*x]), ROWS | {"lengths": {"n": range(2, 4)}}, cr.native.ExportError, "fewer tensors"),
        (nn.ReLU(), {"target": "sse"}, ValueError, "the targets are"),
        (nn.ReLU(), {"target": ["avx2", "aarch64"]}, ValueError, "not for both"),
    ],
)
def test_refusals_write_nothing(tmp_path, monkeypatch, module, options, error, message):
    monkeypatch.setattr(coverage, "MOST_TRACES", 4)
    with pytest.raises(error, match=message):
        cr.native.export(module, normal(2, 2), tmp_path / "libmodel.so", **options)
    assert not list(tmp_path.iterdir())
