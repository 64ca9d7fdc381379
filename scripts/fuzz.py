"""Fuzzes one of corundum's file readers. Any outcome but success and `cr.FormatError` is a finding.

    python scripts/fuzz.py cfg --seconds 180

Each input gets `SECONDS` of CPU time and `MEMORY` bytes. The folder keeps the corpus, and an input for each place
at which something went wrong. Needs: Linux, and the fuzz extra. The tests use the readers and `mutated` without it.
"""

import argparse
import gc
import gzip
import io
import json
import logging
import mmap
import os
import pickle
import random
import re
import runpy
import signal
import struct
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from inspect import Parameter
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, get_args

import numpy as np

import corundum as cr
from corundum import darknet
from corundum import mxnet as mx
from corundum.darknet.cfg import read_sections
from corundum.darknet.plans import FORKS, plan_layers
from corundum.data import read_idx
from corundum.data.recordio import Labelled, RecordFile, read_labels, read_paths, write_record
from corundum.mxnet.files.arrays import StoredArray, write_arrays
from corundum.mxnet.parsing import as_text
from corundum.mxnet.registry import OPERATORS
from corundum.onnx import load as load_onnx

SECONDS, MEMORY = 3, 1 << 30
TESTS = Path(__file__).parents[1] / "tests"
MODELS, NETWORKS = TESTS / "mxnet/recordings/models", TESTS / "darknet/recordings"
WEIGHTS = "??_[dgrl]*.weights"  # The dense and recurrent ones, which are small.
EXTREMES = [0, 1, 2, 3, -1, -2, 65, 255, 1000, 60_000, 10**6, 10**8, 2**28, 2**31 - 1, 2**32, 2**40, 2**63 - 1, 2**63]
ODD_WORDS = [b"", b"nan", b"1e999", b"0.5", b"None", b"True", b"\\ud800", b"\\u0000", b"[" * 900 + b"]" * 900]
ODD_WORDS += [name.encode() for name in vars(cr.nn.Identity())]
WORD, NUMBER = re.compile(rb"-?[\w.]+"), re.compile(rb"-?\b[\d.]+\b")


def files(folder: Path, pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def read_params(path: Path) -> None:
    mx.nd.load(path)
    with suppress(cr.FormatError):
        mx.load(MODELS / "lenet-symbol.json", path)


def params() -> list[bytes]:
    oldest = struct.pack("<QQQ IIiiif Q", 0x112, 0, 1, 1, 1, 1, 0, 0, 0.5, 0)
    return [oldest, *files(MODELS, "files/*.nd")]


def read_symbol(path: Path) -> None:
    symbol = mx.sym.load(path)
    symbol.list_outputs(), symbol.attr_dict(), symbol.tojson().encode()
    names = [f"arg:{name}" for name in symbol.list_arguments()[1:]]
    names += [f"aux:{name}" for name in symbol.list_auxiliary_states()]
    weights = path.with_name("weights")
    weights.write_bytes(write_arrays([StoredArray(np.ones(1, np.float32))] * len(names), names, numpy_shapes=False))
    mx.load(path, weights).state_dict()


def symbols() -> Iterator[bytes]:
    """A graph of each operator, with all its attributes, and some whole models."""
    for entry in dict.fromkeys(OPERATORS.values()):
        attrs = {name: example(parameter) for name, parameter in entry.attributes.items()}
        inputs = ["data", "label"] if entry.variadic else entry.input_names(entry.parse(attrs))
        nodes = [{"op": "null", "name": name, "attrs": {"__shape__": "(1, 2)"}} for name in inputs]
        reads = [[number, 0] for number in range(len(nodes))]
        nodes.append({"op": entry.graph_name, "name": "last", "attrs": attrs, "inputs": reads})
        yield json.dumps({"nodes": nodes, "heads": [[len(inputs), 0]]}, indent=0).encode()
    models = [(MODELS / f"{name}-symbol.json").read_bytes() for name in ("lenet", "ssd", "gluon_gru")]
    yield from (json.dumps(json.loads(text)).encode() for text in models)


def example(attribute: Parameter) -> str:
    choices = [each for each in get_args(attribute.annotation) if isinstance(each, str)]
    return as_text(attribute.default) if attribute.default is not Parameter.empty else (*choices, "1")[0]


def archives() -> Iterator[bytes]:
    members = {
        "model-symbol.json": mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="f").tojson().encode(),
        "model-0001.params": write_arrays([StoredArray(np.ones(1))] * 2, ["f_weight", "f_bias"], numpy_shapes=False),
        "model-shapes.json": b'[{"name": "data", "shape": [1, 1]}]',
    }
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
            for name, content in members.items():
                zipped.writestr(zipfile.ZipInfo(name), content, method)
        yield file.getvalue()
    for mode in ("w", "w:bz2", "w:xz"):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.pax_headers = len(content), {"size": str(len(content)), "GNU.sparse.x": "0,1"}
                archive.addfile(entry, io.BytesIO(content))
        yield file.getvalue()


def read_records(path: Path) -> None:
    with RecordFile(path) as file:
        for offset in file.offsets():
            mx.recordio.unpack(file.read(offset)[0])


@cache
def records() -> list[bytes]:
    file = io.BytesIO()
    for label, payload in (1, b"first"), (np.arange(2), struct.pack("<3I", 0xCED7230A, 7, 0xCED7230A)), (3, b""):
        write_record(file, Labelled(label, payload).packed())
    return [file.getvalue()]


def read_index(path: Path) -> None:
    with suppress(cr.FormatError):
        read_labels(path, 1), read_paths(path)
    path.with_name("records").write_bytes(records()[0])
    with mx.recordio.MXIndexedRecordIO(path, path.with_name("records"), "r") as file:
        for key in file.keys:
            file.read_idx(key)


def indexes() -> list[bytes]:
    return [text.encode(code) for text in ("0\t0\n1\t40\n", "7\t1.5\ta b.jpg\r\n") for code in ("utf-8", "utf-16")]


def read_cfg(path: Path) -> None:
    sections = read_sections(path)
    for fork in FORKS:
        # A cfg alone may rightly ask for gigabytes of weights, and it takes a kernel to fill many.
        if sum(plan.floats for plan in plan_layers(sections, fork)) < 1 << 15:
            network = darknet.load(path, fork=fork)
            if network.kind != "detector":
                darknet.Trainer(network)


def cfgs() -> list[bytes]:
    heads = [
        f"[net] width=1 height=1 channels=6 [{head}] classes=1 num=1".replace(" ", "\n") for head in ("yolo", "region")
    ]
    return [*map(str.encode, heads), *files(NETWORKS, "*.cfg")]


def read_weights(path: Path) -> None:
    nearest = min(sorted(NETWORKS.glob(WEIGHTS)), key=lambda seed: abs(seed.stat().st_size - path.stat().st_size))
    darknet.load(nearest.with_suffix(".cfg"), path, partial=True)


def idx_files() -> list[bytes]:
    shaped = {8: (2, 3), 9: (), 11: (0, 4), 12: (3,), 13: (1, 1, 2), 14: (2,)}
    plain = [
        struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + bytes(width * int(np.prod(shape)))
        for (code, shape), width in zip(shaped.items(), (1, 1, 2, 4, 4, 8), strict=True)
    ]
    return [*plain, *(gzip.compress(content, level, mtime=0) for content in plain for level in (0, 9))]


def pytorch_files() -> list[bytes]:
    """A zip's checksums may be zero, and then a changed pickle gets read."""
    saved, checksum = files(TESTS / "storage/pytorch_files", "*.pt"), re.compile(rb"(?s)(?<=PK\x01\x02.{12}).{4}")
    tests = runpy.run_path(str(TESTS / "storage/test_pytorch.py"))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        zipped.writestr(zipfile.ZipInfo("any/data.pkl"), pickle.dumps(tests["ARGUMENTS"], 2))
    saved.append(file.getvalue())
    return [tests["tarred"](), *(checksum.sub(bytes(4), content) for content in saved)]


def tensor_files() -> list[bytes]:
    """With their checksums, and without, so that a changed header gets read."""
    with tempfile.TemporaryDirectory() as folder:
        flat = {"a": np.ones((2, 3), np.float32), "b": np.array([True]), "c": np.zeros((0, 2), np.int16)}
        cr.save(flat, Path(folder, "flat"), metadata={"epoch": "3"})
        cr.save({"model": flat, 3: [None, (0.5, "text")]}, Path(folder, "nested"))
        saved = files(Path(folder), "*")
    return [*saved, *(content.replace(b"corundum.checksum", b"corundum.whatever") for content in saved)]


def read_shards(path: Path) -> None:
    if not path.with_name("a.safetensors").exists():
        cr.save({"a": np.ones(2), "b": np.ones(1)}, path.with_name("a.safetensors"))
        cr.save({"c": np.ones(3)}, path.with_name("c.safetensors"))
        path.with_name("c.bin").write_bytes((TESTS / "storage/pytorch_files/zip.pt").read_bytes())
    cr.load(path)


def shard_indexes() -> list[bytes]:
    maps = [{"a": "a.safetensors", "c": shard, "b": "./a.safetensors"} for shard in ("c.safetensors", "c.bin", "../c")]
    return [json.dumps({"metadata": {"total_size": 48}, "weight_map": each}, indent=2).encode() for each in maps]


def read_imported(path: Path) -> None:
    """The input is the model's description, as a change to the file itself would only fail its checksum."""
    tests, file = imported_tests(), path.with_name("model.safetensors")
    tests["write"](file, path.read_bytes().decode(errors="replace"))
    model = cr.load_model(file)
    model.state_dict(), repr(model)


@cache
def imported_tests() -> dict[str, Any]:
    return runpy.run_path(str(TESTS / "pytorch/test_files.py"))


def imported_models() -> list[bytes]:
    return [json.dumps(imported_tests()["DESCRIPTION"], indent=indent).encode() for indent in (None, 0)]


def read_onnx(path: Path) -> None:
    path.with_name("data").write_bytes(bytes(1024))
    model = load_onnx(path)
    model.state_dict(), repr(model)


def onnx_files() -> list[bytes]:
    import onnx_models  # noqa: PLC0415 - it needs the package onnx, and the other readers do not.

    models = [onnx_models.classifier(), *map(onnx_models.proto, (onnx_models.CONTROL_FLOW, onnx_models.FUNCTIONS))]
    models.append(apart := onnx_models.classifier())
    for weight in apart.graph.initializer:
        weight.ClearField("raw_data")
        weight.data_location = weight.EXTERNAL
        weight.external_data.add(key="location", value="data")
        weight.external_data.add(key="offset", value="16")
    return [model.SerializeToString() for model in models]


class Reader(NamedTuple):
    read: Callable[[Path], object]
    seeds: Callable[[], Iterator[bytes] | list[bytes]]
    guides: str
    """A pattern for the modules whose coverage guides the search."""
    is_text: bool = False


READERS = {
    "params": Reader(read_params, params, r"mxnet\.files\.arrays"),
    "symbol": Reader(read_symbol, symbols, r"mxnet\.(files\.graphs|graph|registry|parsing|network)", is_text=True),
    "archive": Reader(mx.load, archives, r"mxnet\.files|tarfile|zipfile"),
    "recordio": Reader(read_records, records, "recordio"),
    "index": Reader(read_index, indexes, "recordio|decoding", is_text=True),
    "cfg": Reader(read_cfg, cfgs, "darknet", is_text=True),
    "weights": Reader(read_weights, lambda: files(NETWORKS, WEIGHTS), r"darknet\.weights"),
    "idx": Reader(read_idx, idx_files, "idx|gzip"),
    "pytorch": Reader(cr.load, pytorch_files, r"corundum\.storage"),
    "tensors": Reader(cr.load, tensor_files, r"corundum\.storage"),
    "imported": Reader(read_imported, imported_models, r"corundum\.pytorch", is_text=True),
    "shards": Reader(read_shards, shard_indexes, r"corundum\.storage", is_text=True),
    "onnx": Reader(read_onnx, onnx_files, r"corundum\.onnx\.reader"),
}


def mutated(content: bytes, others: Sequence[bytes], is_text: bool, chance: random.Random) -> bytes:
    """With a piece gone, a piece of another file, or one word or number changed, which random bytes seldom manage."""
    start, other, number = chance.randint(0, len(content)), chance.choice(others), chance.choice(EXTREMES)
    if chance.random() < 0.1:
        piece = other[chance.randint(0, len(other)) :][: chance.choice([0, 1, 8, 64])]
        return content[:start] + piece + content[start + chance.choice([1, len(piece), len(content)]) :]
    if not is_text:
        width = chance.choice([1, 2, 4, 8])
        word = (number % 256**width).to_bytes(width, chance.choice(["little", "little", "big"]))
        return content[:start] + word + content[start + width :]
    if chance.random() < 0.2:
        lines = content.splitlines(keepends=True)
        lines.insert(chance.randint(0, len(lines)), chance.choice(other.splitlines(keepends=True)))
        return b"".join(lines)
    pattern = chance.choice([NUMBER, NUMBER, WORD])
    words = [b"%d" % number] if pattern is NUMBER else chance.choice([WORD.findall(other), ODD_WORDS])
    start, end = chance.choice([found.span() for found in pattern.finditer(content)] or [(0, 0)])
    return content[:start] + chance.choice(words) + content[end:]


def attempt(reader: Reader, content: bytes, path: Path) -> bool:
    """Whether it loads."""
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore"), suppress(cr.FormatError):
        reader.read(path)
        return True
    return False


class TooSlow(BaseException):
    """Passes through every reader's `except`."""


def limit_process() -> None:
    import resource  # noqa: PLC0415 - Windows has none, and runs the tests.

    def interrupt(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, interrupt)
    most = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (most, most))


def fuzz(reader: Reader, folder: Path, seconds: float) -> None:
    import atheris  # noqa: PLC0415

    seeds, outcomes, findings = list(reader.seeds()), [0, 0], set()
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed{number}").write_bytes(seed)
    for function in gc.get_objects():
        if type(function) is FunctionType and re.search(reader.guides, function.__module__ or ""):
            atheris.instrument_func(function)
    logging.disable()
    limit_process()
    end = time.process_time() + seconds

    def mutate(content: bytes, most: int, seed: int) -> bytes:
        chance = random.Random(seed)
        content = chance.choice([content, chance.choice(seeds)])  # Most of a corpus is refused early.
        if chance.random() < (0.1 if reader.is_text else 0.3):
            return atheris.Mutate(content, most)
        for _ in range(chance.choice([1, 1, 1, 2, 3])):
            content = mutated(content, seeds, reader.is_text, chance)
        return content[:most]

    def run(content: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            outcomes[attempt(reader, content, folder / "input")] += 1
        except (Exception, TooSlow) as error:
            last = [frame for frame in traceback.extract_tb(error.__traceback__) if "corundum" in frame.filename][-1:]
            name = "-".join([type(error).__name__, *(f"{Path(frame.filename).stem}-{frame.lineno}" for frame in last)])
            if name not in findings:
                findings.add(name)
                (folder / name).write_bytes(content)
                print(f"{folder / name}: {error!r:.200}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if time.process_time() > end:
            print(f"{outcomes[True]:,} loaded, {outcomes[False]:,} refused, {len(findings)} findings", flush=True)
            os._exit(bool(findings))  # libFuzzer's own clock would count the time that other processes take.

    options = [f"-artifact_prefix={folder}/", "-verbosity=0", "-max_len=16384", "-report_slow_units=1000"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seconds", type=float, default=180, help="of CPU time")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    sys.path.append(str(TESTS))
    fuzz(READERS[options.reader], options.folder / options.reader, options.seconds)


if __name__ == "__main__":
    main()
