"""Times examples/generate.py beside llama.cpp, on SmolLM2-135M-Instruct with float32 weights.

Each contender lives in its own process; they take turns, round after round, so that a noisy machine slows them alike.
llama.cpp runs with and without its flash attention, and its better time counts. Linux only (memory is read from /proc).
Needs: huggingface_hub, tokenizers, gguf, and llama-cpp-python built from source, as binary packages lack this CPU's
vector instructions: `pip install --no-binary llama-cpp-python llama-cpp-python`.
"""

import argparse
import json
import multiprocessing
import re
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import numpy as np

import corundum as cr
from contenders import THREADS

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
PROMPT, REPLY, CONTEXT = 128, 64, 512
GOALS = {"prompt": 1.3, "generation": 1.0}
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


def ours(folder: Path) -> Contender:
    generator = EXAMPLE["Generator"](EXAMPLE["load"](folder, CONTEXT))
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


def serve(make: Callable[[], Contender], text: list[int], pipe: Connection) -> None:
    """Each picks its likeliest token, but goes on with the text's, so that all do the same work."""
    reset, feed = make()
    while pipe.recv():
        reset()
        start = time.perf_counter()
        first = feed(text[:PROMPT]).copy()
        middle, memory = time.perf_counter(), resident_mb()
        resumed = time.perf_counter()
        for token in text[PROMPT:]:
            (logits := feed([token])).argmax()
        speeds = {"prompt": PROMPT / (middle - start), "generation": REPLY / (time.perf_counter() - resumed)}
        pipe.send({**speeds, "logits": np.stack([first, logits]), "memory": (memory, resident_mb())})


def race(contenders: dict[str, Any], text: list[int], rounds: int) -> dict[str, list[dict[str, Any]]]:
    spawning, pipes = multiprocessing.get_context("spawn"), {}
    for name, make in contenders.items():
        pipes[name], theirs = spawning.Pipe()
        spawning.Process(target=serve, args=(make, text, theirs), daemon=True).start()
        theirs.close()
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            results[name].append(pipe.recv())
            time.sleep(REST_SECONDS)
    for pipe in pipes.values():
        pipe.send(False)
    return {name: turns[1:] for name, turns in results.items()}  # The first turn warms up.


def main() -> int:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options, folder = parser.parse_args(), EXAMPLE["download"](EXAMPLE["MODEL"])
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(topics["objects"]).ids[: PROMPT + REPLY]
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, path := Path(scratch) / "model.gguf")
        peers = {"llama.cpp": partial(llama, path, False), "llama.cpp, flash": partial(llama, path, True)}
        results = race({"corundum": partial(ours, folder), **peers}, text, options.rounds)

    print(f"Tokens/s on {THREADS} threads, for a prompt of {PROMPT} and then {REPLY} more")
    print(f"{'':18}{'prompt':>8}{'generation':>12}{'error':>9}  MB after the prompt, and at the end")
    speeds = {name: {x: median(turn[x] for turn in turns) for x in GOALS} for name, turns in results.items()}
    expected, passed = results["corundum"][-1]["logits"], True
    for name, turns in results.items():
        error = np.abs(turns[-1]["logits"] - expected).max() / np.abs(expected).max()
        passed &= bool(error < TOLERANCE)
        memory = ", ".join(f"{each:.0f}" for each in turns[-1]["memory"])
        print(f"{name:18}{speeds[name]['prompt']:8.0f}{speeds[name]['generation']:12.1f}{error:9.1e}  {memory}")
    for phase, goal in GOALS.items():
        ratio = speeds["corundum"][phase] / max(speeds[name][phase] for name in peers)
        passed &= ratio >= goal
        print(f"{phase}: {ratio:.2f} times llama.cpp's speed; the goal is {goal}")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
