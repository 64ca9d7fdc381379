"""A script that calls `fit` for each FOLDER or FOLDER:SIGNAL. The last rank gets that signal in the second epoch."""

import itertools
import os
import signal
import sys

import numpy as np

import corundum as cr
from corundum import distributed, nn, optim

sys.modules["matplotlib"] = None  # The images would take longer than the training.

generator = np.random.default_rng(0)
INPUTS = generator.standard_normal((39, 5), np.float32)
LABELS = (INPUTS @ generator.standard_normal((5, 3))).argmax(1)


def train(noisy, folder, signal_name=None):
    steps, last = itertools.count(), distributed.get_rank() == distributed.get_world_size() - 1

    def rate(_):
        if next(steps) == 8 and signal_name and last:
            os.kill(os.getpid(), signal.Signals[signal_name])
        return 1.0

    cr.manual_seed(distributed.get_rank())
    noise = [nn.BatchNorm1d(8), nn.Dropout(0.2)] if noisy else []
    model = nn.Sequential(nn.Linear(5, 8), *noise, nn.Tanh(), nn.Linear(8, 3))
    cr.fit(
        model,
        (INPUTS[:31], LABELS[:31]),  # Four batches of 7, and one of 3 that leaves ranks without samples.
        validation=(INPUTS[31:], LABELS[31:]),
        batch_size=7,
        epochs=3,
        optimizer=optim.SGD(model.parameters(), 0.1, 0.9),
        schedule=rate,
        clip=1,
        out=folder,
        resume=True,
    )


kind, *runs = sys.argv[1:]
for run in runs:
    try:
        train(kind == "noisy", *run.split(":"))
    except SystemExit as stop:
        print(f"exit {stop.code}")
