"""What `corundum predict` does with a model of characters: it continues a text."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from corundum.cli.terminal import CommandError, say
from corundum.data import Characters
from corundum.ir.dtypes import int64
from corundum.jit import compile
from corundum.models.predictor import Predictor
from corundum.tensor import Tensor, asarray, no_grad


def continue_texts(
    model: Predictor, starts: Sequence[str], length: int, temperature: float, seed: int, as_json: bool, device: str
) -> None:
    characters, generator = model.preprocessing.inputs, np.random.default_rng(seed)
    assert isinstance(characters, Characters)
    reports = []
    for start in starts:
        if not len(known := characters.encode(start)):
            raise CommandError("The model needs a text to continue.")
        drawn = islice(_following(model, known.tolist(), characters.context, temperature, generator, device), length)
        reports.append({"text": start, "continuation": characters.decode(drawn)})
        if not as_json:
            say(*"".join(reports[-1].values()).expandtabs().split("\n"))
    if as_json:
        print(json.dumps(reports))


def _following(
    model: Predictor, text: list[int], context: int, temperature: float, generator: np.random.Generator, device: str
) -> Iterator[int]:
    @compile
    def scores(window: Tensor) -> Tensor:
        with no_grad():
            logits: Tensor = model(window.to(device)[None])[0]
        return logits

    while True:
        # A character's scores depend on none after it, so padding at the end keeps to one shape and changes nothing.
        recent = text[-context:]
        logits = np.asarray(scores(asarray(recent + [0] * (context - len(recent)), dtype=int64)))[len(recent) - 1]
        # The largest of the scores plus Gumbel noise is a draw from their softmax.
        text.append(int(np.argmax(logits + temperature * generator.gumbel(size=len(logits)))))
        yield text[-1]
