import os
from pathlib import Path

import numpy as np
import pytest

import corundum as cr
from corundum.native.header import Status
from corundum.native.loading import Context, LibraryError, _Tensor
from libraries import STRICT, Encoder, needs, opened, run, runs_libraries, tokens

pytestmark = runs_libraries


def assert_refused(status, message, function, *arguments, **keywords):
    with pytest.raises(LibraryError, match=message) as raised:
        function(*arguments, **keywords)
    assert raised.value.status == status


@needs("cc")
def test_contexts_run_side_by_side_survive_a_fork_and_leave_nothing(library, tmp_path):
    source, folder = Path(__file__).with_name("callers.c"), library.parent
    run("cc", *STRICT, source, f"-I{folder}", library, f"-Wl,-rpath,{folder}", "-pthread", "-o", tmp_path / "callers")
    assert run(tmp_path / "callers", library.with_suffix(".packed")).stdout == "done\n"


@pytest.mark.parametrize(
    ("x", "status", "message"),
    [
        (tokens(5, 8), Status.BAD_SHAPE, r"tokens: int64\[batch, 8\] .* length 5 on axis 0, .* takes 3 to 4"),
        (tokens(2, 8), Status.BAD_SHAPE, "length 2 on axis 0"),
        (tokens(3, 9), Status.BAD_SHAPE, "length 9 on axis 1"),
        (tokens(24), Status.BAD_SHAPE, "rank 2, not 1"),
        (tokens(3, 8).astype(np.int32), Status.BAD_SHAPE, "dtype 7, not 6"),
        (np.full((3, 8), 50), Status.BAD_VALUE, "out of range for a table of 50 embeddings"),
        (np.full((4, 8), -(2**62)), Status.BAD_VALUE, "out of range"),
    ],
)
def test_a_bad_input_is_an_error_and_the_next_run_is_right(library, x, status, message):
    with Context(library) as context:
        assert_refused(status, message, context.run, [x])
        np.testing.assert_allclose(context.run([tokens(4, 8)])[0], Encoder().expected(tokens(4, 8)), atol=1e-5)


def test_weights_that_do_not_belong_are_refused(library, tmp_path):
    good, path = library.with_suffix(".packed").read_bytes(), tmp_path / "100%s.packed"

    def flipped(position):
        return good[:position] + bytes([good[position] ^ 0x80]) + good[position + 1 :]

    assert_refused(Status.BAD_WEIGHTS, "100%s.packed cannot be opened: No such file", Context, library, weights=path)
    assert_refused(Status.BAD_WEIGHTS, "cannot be read: Is a directory", Context, library, weights=tmp_path)
    for depth, cause in ((1000, "No such file"), (5000, "File name too long")):
        assert_refused(Status.BAD_WEIGHTS, cause, Context, library, weights=tmp_path / ("a/" * depth))
    os.mkfifo(tmp_path / "pipe")
    assert_refused(Status.BAD_WEIGHTS, "cannot be read", Context, library, weights=tmp_path / "pipe")
    table = good.index(Encoder().table.weight.detach().numpy().tobytes())  # Every target reads it.
    for content, message in [
        (b"", "not a file of packed weights"),
        (library.read_bytes(), "not a file of packed weights"),
        (flipped(20), "does not belong to this library"),
        (good[:-1], f"it has {len(good) - 1} bytes, not {len(good)}"),
        (good + b"\n", "damaged"),
        (flipped(table + 3), "checksum"),
        (good[:table] + good[table + 4 : table + 8] + good[table : table + 4] + good[table + 8 :], "checksum"),
    ]:
        path.write_bytes(content)
        assert_refused(Status.BAD_WEIGHTS, message, Context, library, weights=path)


def test_an_output_may_be_the_next_input(tmp_path):
    x = np.arange(64, dtype=np.float32)
    with opened(lambda x: cr.flip(x, axis=0) + 1, x, tmp_path) as context:
        tensor = (_Tensor * 1)(_Tensor.of(x))
        for _ in range(3):
            assert context._functions["run"](context._handle, tensor, 1, tensor, 1) == Status.OK
        np.testing.assert_array_equal(tensor[0].copy(), x[::-1] + 3)
