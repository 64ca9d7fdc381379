"""Trains a small network for three compiled steps, and checks each against NumPy in float64. Exits with 1 on an error.

    python scripts/check_step.py [TARGET]    # the instruction set that this CPU should get, such as NEON

It is quick enough for an emulator, and needs nothing but corundum. The reference is a forward pass, written out here,
and its finite differences, so it shares no code and no derivative with what it checks.
"""

import platform
import sys
import time
from collections.abc import Iterator

import numpy as np

import corundum as cr
from corundum import nn, optim
from corundum.backends import cpu
from corundum.nn import functional as F

BATCH, SIDE, WIDTH, CLASSES = 12, 10, 24, 7
RATE, TOLERANCE, NUDGE = 0.25, 1e-4, 1e-7


class Network(nn.Module):
    """One of each family of kernels: convolution, normalisation, pooling, attention, recurrence and GEMM."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, WIDTH, 3, bias=False), nn.BatchNorm2d(WIDTH)
        self.rnn, self.head = nn.RNN(WIDTH, WIDTH, batch_first=True), nn.Linear(WIDTH, CLASSES)

    def forward(self, images: cr.Tensor) -> cr.Tensor:
        tokens = F.max_pool2d(F.relu(self.norm(self.conv(images))), 2).flatten(2).mT
        states, _ = self.rnn(F.scaled_dot_product_attention(tokens, tokens, tokens))
        return self.head(states[:, -1])


def log_softmax(x: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def reference_loss(weights: dict[str, np.ndarray], images: np.ndarray, labels: np.ndarray) -> float:
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    maps = np.tensordot(windows, weights["conv.weight"], axes=([1, 4, 5], [1, 2, 3]))
    maps = (maps - maps.mean((0, 1, 2))) / np.sqrt(maps.var((0, 1, 2)) + 1e-5)
    maps, half = (maps * weights["norm.weight"] + weights["norm.bias"]).clip(0), (SIDE - 2) // 2
    tokens = maps.reshape(BATCH, half, 2, half, 2, WIDTH).max((2, 4)).reshape(BATCH, -1, WIDTH)
    attended = np.exp(log_softmax(tokens @ tokens.mT / WIDTH**0.5)) @ tokens
    state, bias = np.zeros((BATCH, WIDTH)), weights["rnn.bias_ih_l0"] + weights["rnn.bias_hh_l0"]
    for token in attended.swapaxes(0, 1):
        state = np.tanh(token @ weights["rnn.weight_ih_l0"].T + state @ weights["rnn.weight_hh_l0"].T + bias)
    return -log_softmax(state @ weights["head.weight"].T + weights["head.bias"])[range(BATCH), labels].mean()


def errors() -> Iterator[tuple[str, float]]:
    """The relative error of each step's loss, gradients and updates."""
    cr.manual_seed(0)
    model, generator = Network(), np.random.default_rng(0)
    optimizer = optim.SGD(model.parameters(), lr=RATE)

    @cr.compile
    def step(images: cr.Tensor, labels: cr.Tensor) -> cr.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    for number in range(1, 4):
        batch = generator.standard_normal((BATCH, 3, SIDE, SIDE), np.float32), generator.integers(CLASSES, size=BATCH)
        weights = {name: np.array(each.detach(), np.float64) for name, each in model.named_parameters()}
        loss = step(*map(cr.asarray, batch)).item()
        yield f"loss {number}", abs(loss / reference_loss(weights, *batch) - 1)
        for name, parameter in model.named_parameters():
            # Along a random direction, a gradient's slope is off by about the norm of its error.
            gradient, direction = np.asarray(parameter.grad), generator.standard_normal(parameter.shape)
            up, down = (
                reference_loss(weights | {name: weights[name] + by * direction}, *batch) for by in (NUDGE, -NUDGE)
            )
            size = np.linalg.norm(gradient)
            yield f"gradient {number} of {name}", abs((up - down) / (2 * NUDGE) - np.vdot(gradient, direction)) / size
            moved = (weights[name] - np.asarray(parameter.detach())) / RATE
            yield f"update {number} of {name}", np.linalg.norm(moved - gradient) / size
        time.sleep(0.1)  # The workers go to sleep, and the next step must wake them.


def main(expected: str = "") -> str | None:
    """What went wrong, if anything."""
    facts = cpu.describe()
    print(f"{platform.system()}, Python {platform.python_version()}, NumPy {np.__version__}, LLVM {facts['llvm']}")
    print(f"{facts['processor']}: {facts['target']}; {facts['threads']} threads by default", flush=True)
    if not facts["target"].startswith(expected):
        return f"The target should be {expected}."
    found = dict(errors())
    print(f"The largest of {len(found)} relative errors is {np.max(list(found.values())):.1e}.")
    return "\n".join(f"{name} is off by {error:.1e}" for name, error in found.items() if not error < TOLERANCE) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
