"""The example on a tiny random model, against Llama's formulas in NumPy with no cache."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import corundum as cr

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py")))

CONFIG = {
    "model_type": "llama",
    "hidden_act": "silu",
    "tie_word_embeddings": True,
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000,
    "eos_token_id": -1,
}
LAYER = {
    "input_layernorm": (32,),
    "post_attention_layernorm": (32,),
    **{f"self_attn.{name}_proj": (16 if name in "kv" else 32, 32) for name in "qkvo"},
    **{f"mlp.{name}_proj": (32, 40) if name == "down" else (40, 32) for name in ("gate", "up", "down")},
}
SHAPES = {"embed_tokens": (50, 32), "norm": (32,), **{f"layers.{i}.{x}": LAYER[x] for i in range(2) for x in LAYER}}
_generator = np.random.default_rng(0)
WEIGHTS = {name: _generator.normal(len(shape) == 1, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}


def next_logits(tokens):
    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * WEIGHTS[name]

    def rotated(x):
        turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * np.outer(range(len(tokens)), 1000 ** -(np.arange(4) / 4)))
        return np.concatenate([turned.real, turned.imag], -1)

    x = WEIGHTS["embed_tokens"][tokens].astype(float)
    for layer in "layers.0.", "layers.1.":
        h = norm(x, layer + "input_layernorm")
        q, k, v = ((h @ WEIGHTS[f"{layer}self_attn.{n}_proj"].T).reshape(len(x), -1, 8).swapaxes(0, 1) for n in "qkv")
        powers = np.exp(rotated(q) @ rotated(k).repeat(2, 0).mT / 8**0.5) * np.tri(len(x))
        mixed = powers / powers.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + mixed.swapaxes(0, 1).reshape(x.shape) @ WEIGHTS[layer + "self_attn.o_proj"].T
        h = norm(x, layer + "post_attention_layernorm")
        gate, up = (h @ WEIGHTS[f"{layer}mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + gate / (1 + np.exp(-gate)) * up @ WEIGHTS[layer + "mlp.down_proj"].T
    return norm(x[-1], "norm") @ WEIGHTS["embed_tokens"].T


def saved(folder, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes), encoding="utf-8")
    cr.save({f"model.{name}.weight": cr.asarray(x) for name, x in WEIGHTS.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    return example.Generator(example.load(saved(tmp_path_factory.mktemp("model")), 170))


def prompt_of(length):
    return np.random.default_rng(length).integers(50, size=length).tolist()


@pytest.mark.parametrize("length", [1, 2, 33, 50, 170])
def test_few_traces_serve_prompts_of_all_lengths(generator, length):
    generator.reset()
    np.testing.assert_allclose(generator.feed(prompt_of(length)), next_logits(prompt_of(length)), atol=1e-4)
    assert len(generator.step.retraces) <= 2


def test_greedy_tokens_fill_the_context_in_the_same_memory(generator):
    tokens, places = prompt_of(140), set()
    for token in generator.generate(prompt_of(140)):
        assert token == next_logits(tokens).argmax()
        tokens.append(token)
        places.add(tuple(x._data.address for cache in generator.model.caches for x in (cache.keys, cache.values)))
    assert (len(tokens), len(places)) == (170, 1)
    assert len(set(tokens[140:])) > 3


def test_it_stops_at_the_end_token(tmp_path):
    end = int(next_logits([7]).argmax())
    assert not list(example.Generator(example.load(saved(tmp_path, eos_token_id=end), 9)).generate([7]))


def test_another_kind_of_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="needs rope_scaling = None"):
        example.load(saved(tmp_path, rope_scaling={"factor": 2}), 9)
