"""Wrote the files beside it, with corundum 0.1.0 (commit 478a82e) on the path. Later releases must still open them."""

import signal
import sys
from pathlib import Path

import numpy as np

import corundum as cr
from corundum import nn

FOLDER = Path(__file__).parent
X = (np.arange(240).reshape(60, 4) * 37 % 101 - 50) / 32
Y = X[:, :3].argmax(axis=1)


def network(activation=nn.ReLU):
    return nn.Sequential(
        nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), activation(), nn.Dropout(0.25), nn.Linear(5, 3)
    )


def train(out, stop=False, data=(X, Y), model=None):
    """With `stop`, the run ends in the middle of its second epoch."""

    def schedule(done):
        if stop and 0.4 < done < 0.5:
            signal.raise_signal(signal.SIGTERM)
        return 1 - done

    cr.manual_seed(0)
    options = {"epochs": 3, "batch_size": 16, "lr": 0.05, "validation": 0.2, "patience": 3, "schedule": schedule}
    return cr.fit(model or network(), data, out=out, resume=True, progress=False, **options)


def train_on_table(out, epochs):
    cr.manual_seed(0)
    model = nn.Linear(2, 2)
    return cr.fit(model, FOLDER / "table.csv", target="kind", epochs=epochs, out=out, resume=True, progress=False)


def main(scratch):
    def keep(source, name):
        (FOLDER / name).write_bytes((scratch / source).read_bytes())

    train(scratch / "whole")
    keep("whole/model.safetensors", "weights.safetensors")
    keep("whole/metrics.jsonl", "metrics.jsonl")
    try:
        train(scratch / "part", stop=True)
    except SystemExit:
        keep("part/checkpoint.safetensors", "checkpoint.safetensors")
    rows = (f"{a},{b},{'high' if a > b else 'low'}\n" for a, b in X[:20, :2])
    (FOLDER / "table.csv").write_text("".join(["a,b,kind\n", *rows]))
    with cr.no_grad():
        print(train_on_table(scratch / "table", 1).model(cr.asarray([[0.5, -1.0]])).tolist())
    keep("table/model.safetensors", "model.safetensors")
    keep("table/checkpoint.safetensors", "table_checkpoint.safetensors")
    cr.save(
        {"x": cr.asarray([[1, 2]], dtype=cr.bfloat16), 3: (None, 0.5)},
        FOLDER / "nested.safetensors",
        metadata={"a": "b"},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
