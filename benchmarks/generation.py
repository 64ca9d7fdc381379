"""Times examples/generate.py beside llama.cpp, on SmolLM2-135M-Instruct: in float32, at 8 bits or at 4.

Each contender lives in its own process; they take turns, round after round, so that a noisy machine slows them alike.
llama.cpp runs with and without its flash attention, and its better time counts. Linux only (memory is read from /proc).
Quantised models must also keep their perplexity on help texts that calibration has not seen.
Needs: huggingface_hub, tokenizers, gguf, and llama-cpp-python built from source, as binary packages lack this CPU's
vector instructions: `pip install --no-binary llama-cpp-python llama-cpp-python`.
"""

import argparse
import ctypes
import json
import multiprocessing
import re
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from math import nan
from multiprocessing.connection import Connection
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import corundum as cr
from contenders import THREADS

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
PROMPT, REPLY, CONTEXT = 128, 64, 512
PHASES = "prompt", "generation"
PASSAGES, PASSAGE_TOKENS = ("objects", "import", "debugger", "formatstrings"), 256
PERPLEXITY_GOAL = 1.015  # At 8 bits, over float32's. At 4 bits it is llama.cpp's own.
TOLERANCE = 0.01  # Of the largest logit. llama.cpp keeps its cache in float16.
REST_SECONDS = 0.25  # Lets the previous contender's threads stop spinning.
GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "o_proj": "attn_output",
    **{f"{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


class Width(NamedTuple):
    scheme: str | None
    theirs: str
    goals: dict[str, float]


WIDTHS = {
    32: Width(None, "F32", {"prompt": 1.3, "generation": 1.0}),
    8: Width("int8", "Q8_0", {"prompt": 2.5, "generation": 1.2}),
    4: Width("int4-weights", "Q4_0", {"generation": 1.0}),
}

Contender = tuple[Callable[[], None], Callable[[list[int]], np.ndarray]]
"""Empties the cache; and appends tokens, and gives the logits of the next."""


def write_gguf(folder: Path, path: Path) -> None:
    """The weights alone: both contenders are given the numbers of the tokens."""
    import gguf

    config, writer = json.loads((folder / "config.json").read_text(encoding="utf-8")), gguf.GGUFWriter(path, "llama")
    for add, name in (
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ):
        add(config[name])
    writer.add_tokenizer_model("none")
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in cr.load(folder / "model.safetensors").items():
        parts, weight = name.split("."), tensor.astype(cr.float32).numpy()
        if parts[-2] in ("q_proj", "k_proj"):  # llama.cpp rotates neighbours, where the file pairs a head's halves.
            weight = weight[np.arange(len(weight)).reshape(-1, 2, half).mT.ravel()]
        layer = f"blk.{parts[2]}." if parts[1] == "layers" else ""
        writer.add_tensor(f"{layer}{GGUF_NAMES[parts[-2]]}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(path: Path, kind: str) -> None:
    """In place, as `llama-quantize` would with its defaults."""
    import llama_cpp as lib

    lib.set_verbose(False)
    settings = lib.llama_model_quantize_default_params()
    settings.ftype = getattr(lib, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if status := lib.llama_model_quantize(bytes(path), bytes(small := path.with_stem(kind)), ctypes.byref(settings)):
        raise RuntimeError(f"llama_model_quantize returned {status}.")
    small.replace(path)


def tokenizer_of(folder: Path) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def ours(folder: Path, scheme: str | None) -> Contender:
    model = EXAMPLE["load"](folder, CONTEXT)
    generator = EXAMPLE["Generator"](EXAMPLE["quantized"](model, scheme, tokenizer_of(folder)) if scheme else model)
    return generator.reset, lambda tokens: generator.feed(tokens).numpy()


def llama(path: Path, flash: bool) -> Contender:
    """Through the C API, which spares it the bookkeeping of the Python class."""
    import llama_cpp as lib

    lib.set_verbose(False)
    lib.llama_backend_init()
    model, settings = (
        lib.llama_model_load_from_file(bytes(path), lib.llama_model_default_params()),
        lib.llama_context_default_params(),
    )
    settings.n_ctx, settings.n_threads, settings.n_threads_batch, settings.flash_attn_type = (
        CONTEXT,
        THREADS,
        THREADS,
        flash,
    )
    context = lib.llama_init_from_model(model, settings)
    shape = (lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model)),)

    def feed(tokens: list[int]) -> np.ndarray:
        numbers = (lib.llama_token * len(tokens))(*tokens)
        if status := lib.llama_decode(context, lib.llama_batch_get_one(numbers, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}.")
        return np.ctypeslib.as_array(lib.llama_get_logits_ith(context, -1), shape)

    return lambda: lib.llama_memory_clear(lib.llama_get_memory(context), False), feed


def resident_mb() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0]) / 1024


def perplexity(contender: Contender, passages: list[list[int]]) -> float:
    (reset, feed), losses = contender, []
    for passage in passages:
        reset()
        for token, following in pairwise(passage):
            logits = feed([token]).astype(np.float64)
            losses.append(np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[following])
    return float(np.exp(np.mean(losses)))


def serve(make: Callable[[], Contender], passages: list[list[int]], pipe: Connection) -> None:
    """Each picks its likeliest token, but goes on with the text's, so that all do the same work."""
    (reset, feed), text = (contender := make()), passages[0][: PROMPT + REPLY]
    while (order := pipe.recv()) == "time":
        reset()
        start = time.perf_counter()
        first = feed(text[:PROMPT]).copy()
        middle, memory = time.perf_counter(), resident_mb()
        resumed = time.perf_counter()
        for token in text[PROMPT:]:
            (logits := feed([token])).argmax()
        speeds = {"prompt": PROMPT / (middle - start), "generation": REPLY / (time.perf_counter() - resumed)}
        pipe.send({**speeds, "logits": np.stack([first, logits]), "memory": (memory, resident_mb())})
    pipe.send(perplexity(contender, passages) if order == "perplexity" else nan)


def race(
    contenders: dict[str, Any], passages: list[list[int]], rounds: int, last: str
) -> tuple[dict[str, list[dict[str, Any]]], dict[str, float]]:
    """Each one's turns, and its answer to the `last` order."""
    spawning, pipes = multiprocessing.get_context("spawn"), {}
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}

    def ask(name: str, order: str) -> Any:
        pipes[name].send(order)
        answer = pipes[name].recv()
        time.sleep(REST_SECONDS)
        return answer

    for name, make in contenders.items():
        pipes[name], theirs = spawning.Pipe()
        spawning.Process(target=serve, args=(make, passages, theirs), daemon=True).start()
        theirs.close()
        ask(name, "time")  # To warm up.
    for _, name in product(range(rounds), pipes):
        results[name].append(ask(name, "time"))
    return results, {name: ask(name, last) for name in pipes}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, choices=WIDTHS, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    options, folder = parser.parse_args(), EXAMPLE["download"](EXAMPLE["MODEL"])
    scheme, theirs, goals = WIDTHS[options.bits]
    passages = [tokenizer_of(folder).encode(topics[name]).ids[:PASSAGE_TOKENS] for name in PASSAGES]
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, path := Path(scratch) / "model.gguf")
        if scheme:
            quantize_gguf(path, theirs)
        peers = {"llama.cpp": partial(llama, path, False), "llama.cpp, flash": partial(llama, path, True)}
        contenders = {"corundum": partial(ours, folder, scheme), **peers}
        results, perplexities = race(contenders, passages, options.rounds, "perplexity" if scheme else "stop")

    print(f"Tokens/s on {THREADS} threads, for a prompt of {PROMPT} and then {REPLY} more, beside {theirs}")
    print(f"{'':18}{'prompt':>8}{'generation':>12}{'perplexity' if scheme else 'error':>12}  MB after each")
    speeds = {name: {x: median(turn[x] for turn in turns) for x in PHASES} for name, turns in results.items()}
    expected, passed = results["corundum"][-1]["logits"], True
    for name, turns in results.items():
        error = np.abs(turns[-1]["logits"] - expected).max() / np.abs(expected).max()
        passed &= bool(scheme or error < TOLERANCE)
        memory = ", ".join(f"{each:.0f}" for each in turns[-1]["memory"])
        quality = f"{perplexities[name]:12.2f}" if scheme else f"{error:12.1e}"
        print(f"{name:18}{speeds[name]['prompt']:8.0f}{speeds[name]['generation']:12.1f}{quality}  {memory}")
    if scheme:
        plain = perplexity(ours(folder, None), passages)
        limit = PERPLEXITY_GOAL * plain if options.bits == 8 else min(perplexities[name] for name in peers)
        passed &= perplexities["corundum"] <= limit
        print(f"perplexity: {plain:.2f} in float32; the limit is {limit:.2f}")
    for phase, goal in goals.items():
        ratio = speeds["corundum"][phase] / max(speeds[name][phase] for name in peers)
        passed &= ratio >= goal
        print(f"{phase}: {ratio:.2f} times llama.cpp's speed; the goal is {goal}")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
