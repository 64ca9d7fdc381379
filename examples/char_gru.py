"""Train a character-level GRU on a text file, then let it write.

python examples/char_gru.py book.txt --steps 2000 --prompt "Once upon a time"
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import corundum as cr
from corundum import nn, optim

REPORTS = 10


class CharGRU(nn.Module):
    """Maps `[batch, steps]` characters to the logits of each one's successor. It remembers the earlier calls."""

    def __init__(self, characters: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, 64)
        self.gru = nn.GRU(64, width, layers, batch_first=True, stateful=True)
        self.head = nn.Linear(width, characters)

    def forward(self, codes: cr.Tensor) -> cr.Tensor:
        hidden, _ = self.gru(self.embedding(codes))
        return self.head(hidden.reshape(-1, hidden.shape[-1]))


def train(model: CharGRU, codes: np.ndarray, steps: int, batch: int, window: int, lr: float) -> None:
    """Each sample reads its own stretch of the text, window by window, so the carried state is the true context."""
    stretches = codes[: len(codes) // batch * batch].reshape(batch, -1)
    starts = range(0, stretches.shape[1] - window, window)
    optimizer = optim.Adam(model.parameters(), lr=lr)

    @cr.compile
    def step(inputs: cr.Tensor, targets: cr.Tensor) -> cr.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets.reshape(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    losses = []
    for number in range(steps):
        start = starts[number % len(starts)]
        if start == 0:
            model.gru.reset_state()
        inputs, targets = (cr.asarray(stretches[:, first : first + window]) for first in (start, start + 1))
        losses.append(step(inputs, targets).item())
        if len(losses) * REPORTS >= steps or number + 1 == steps:
            print(f"step {number + 1:6}  {np.mean(losses) / np.log(2):.3f} bits per character", flush=True)
            losses.clear()


def sample(model: CharGRU, prompt: Sequence[int], length: int, temperature: float) -> list[int]:
    @cr.compile
    def successor(code: cr.Tensor) -> cr.Tensor:
        logits = model(code)
        # With Gumbel noise added, the largest logit is a draw from their softmax.
        noise = -cr.log(-cr.log(cr.random.uniform(0, 1, logits.shape)))
        return cr.argmax(logits + temperature * noise, axis=1, keepdims=True)

    model.eval()
    model.gru.reset_state()
    written: list[int] = []
    with cr.no_grad():
        for known in prompt:
            code = successor(cr.asarray([[known]]))
        for _ in range(length):
            written.append(int(code.item()))
            code = successor(code)
    return written


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("file", type=Path, help="a text in UTF-8")
    parser.add_argument("--steps", type=positive, default=1000, help="updates of the weights")
    parser.add_argument("--batch", type=positive, default=32, help="stretches of the text read side by side")
    parser.add_argument("--window", type=positive, default=64, help="characters that a gradient reaches back")
    parser.add_argument("--width", type=positive, default=256, help="units in each layer")
    parser.add_argument("--layers", type=positive, default=1, help="stacked GRUs")
    parser.add_argument("--lr", type=float, default=3e-3, help="Adam's learning rate")
    parser.add_argument("--prompt", default="", help="what the sample goes on from, if not the text's first character")
    parser.add_argument("--length", type=positive, default=400, help="characters to write")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always writes the likeliest character")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the sample")
    options = parser.parse_args(arguments)

    try:
        text = options.file.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        parser.error(f"cannot read {options.file}: {error.strerror}")
    if len(text) < 2:
        parser.error(f"{options.file} needs at least two characters")
    if not (options.temperature >= 0 and options.lr > 0):
        parser.error("the temperature cannot be negative, and the learning rate must be positive")
    alphabet, prompt = sorted(set(text)), options.prompt or text[0]
    code_of = {character: code for code, character in enumerate(alphabet)}
    if unknown := sorted(set(prompt) - set(alphabet)):
        parser.error(f"the prompt has characters that the text lacks: {''.join(unknown)!r}")
    window = min(options.window, len(text) - 1)
    batch = min(options.batch, len(text) // (window + 1))

    cr.manual_seed(options.seed)
    model = CharGRU(len(alphabet), options.width, options.layers)
    train(model, np.array([code_of[character] for character in text]), options.steps, batch, window, options.lr)
    written = sample(model, [code_of[character] for character in prompt], options.length, options.temperature)
    print("\n" + prompt + "".join(alphabet[code] for code in written))


if __name__ == "__main__":
    main()
