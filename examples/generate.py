"""Stream a reply from SmolLM2-135M-Instruct, or another model of Llama's kind with the same chat format.

Needs: huggingface_hub, tokenizers. The weights are read straight from their safetensors file, and run in float32
unless --quantize is given.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import corundum as cr
from corundum import nn
from corundum.nn import functional as F

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def rotate(x, cos, sin):
    """Rotary embeddings. Element `i` of a head's first half and of its second are the two coordinates of a point."""
    halves = x.reshape(*x.shape[:-1], 2, -1)
    return (halves * cos + halves[..., ::-1, :] * sin).flatten(-2)


class Attention(nn.Module):
    def __init__(self, config, capacity):
        super().__init__()
        width, self.head_dim = config.hidden_size, config.hidden_size // config.num_attention_heads
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (
            nn.Linear(width, config.num_key_value_heads * self.head_dim, bias=False) for _ in range(2)
        )
        self.cache = nn.KVCache(1, config.num_key_value_heads, capacity, self.head_dim)

    def forward(self, x, cos, sin):
        query, key, value = (
            f(x).reshape(*x.shape[:2], -1, self.head_dim) for f in (self.q_proj, self.k_proj, self.v_proj)
        )
        heads = (each.swapaxes(1, 2) for each in (rotate(query, cos, sin), rotate(key, cos, sin), value))
        return self.o_proj(self.cache(*heads).swapaxes(1, 2).flatten(-2))


class FeedForward(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config, capacity):
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config, capacity)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config.hidden_size, config.intermediate_size)

    def forward(self, x, cos, sin):
        x = x + self.self_attn(self.input_layernorm(x), cos, sin)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """It holds one sequence of up to `context` tokens."""

    def __init__(self, config, context):
        super().__init__()
        self.config, self.context = config, context
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Layer(config, context) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        head_dim = config.hidden_size // config.num_attention_heads
        self.frequencies = 1 / config.rope_theta ** (cr.arange(0, head_dim, 2) / head_dim)

    @property
    def caches(self):
        return [layer.self_attn.cache for layer in self.layers]

    def forward(self, tokens):
        """Append `tokens` to the sequence, and return the logits of the next."""
        positions = self.caches[0].positions(len(tokens))
        angles = positions[..., None, None, None] * self.frequencies
        cos, sin = cr.cos(angles), cr.sin(angles) * cr.asarray([[-1.0], [1.0]])
        x = self.embed_tokens(tokens[None])
        for layer in self.layers:
            x = layer(x, cos, sin)
        return F.linear(self.norm(x[0, -1]), self.embed_tokens.weight)


def load(folder, context):
    settings = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    needed = {"model_type": "llama", "hidden_act": "silu", "rope_scaling": None, "tie_word_embeddings": True}
    for name, value in needed.items():
        if settings.get(name) != value:
            raise ValueError(f"this example needs {name} = {value!r}, and the model has {settings.get(name)!r}")
    model = Llama(SimpleNamespace(**settings), context)
    weights = cr.load(folder / "model.safetensors", mmap=True)
    model.load_state_dict({name.removeprefix("model."): weight for name, weight in weights.items()})
    return model.eval().requires_grad_(False)


def quantized(model, scheme, tokenizer):
    """Calibrated on a few passages of Python's help texts. A language model needs little more than some prose."""
    passages = (tokenizer.encode(topics[name]).ids for name in ("execmodel", "exceptions", "types", "naming"))
    return cr.quantize(model, scheme, [(cr.asarray(ids[: min(model.context, 128)]),) for ids in passages])


class Generator:
    def __init__(self, model):
        self.model, self.step = model, cr.compile(model)

    def reset(self):
        for cache in self.model.caches:
            cache.truncate(0)

    def feed(self, tokens):
        return self.step(cr.asarray(tokens))

    def generate(self, prompt, temperature=0.0):
        """Yield the tokens that follow `prompt`, until the model ends its reply or the context is full."""
        self.reset()
        tokens = prompt
        for _ in range(self.model.context - len(prompt)):
            logits = self.feed(tokens)
            chosen = cr.random.categorical(F.softmax(logits / temperature, -1)) if temperature else logits.argmax()
            tokens = [chosen.item()]
            if tokens[0] == self.model.config.eos_token_id:
                return
            yield tokens[0]


def download(name):
    from huggingface_hub import snapshot_download  # noqa: PLC0415

    return Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))


def main(arguments=None):
    from tokenizers import Tokenizer, decoders  # noqa: PLC0415

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--length", type=int, default=200, help="the most tokens to write")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 always takes the likeliest token")
    parser.add_argument("--quantize", choices=("int8", "int8-weights", "int4-weights"))
    options = parser.parse_args(arguments)
    if options.length < 1 or options.temperature < 0:
        parser.error("--length must be positive, and --temperature cannot be negative")

    try:
        folder = Path(options.model) if Path(options.model).is_dir() else download(options.model)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
        model = load(folder, len(prompt) + options.length)
    except (OSError, ValueError) as error:
        parser.error(f"cannot load {options.model}: {error}")
    if model.context > (most := model.config.max_position_embeddings):
        parser.error(f"a prompt of {len(prompt)} tokens and --length {options.length} exceed the model's {most}")

    if options.quantize:
        model = quantized(model, options.quantize, tokenizer)
        print(cr.quantization.report(model).summary(), file=sys.stderr)
    stream, times = decoders.DecodeStream(skip_special_tokens=True), []  # A character may span several tokens.
    for token in Generator(model).generate(prompt, options.temperature):
        times.append(time.perf_counter())
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 2:  # The first two include tracing.
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens/s", file=sys.stderr)


if __name__ == "__main__":
    main()
