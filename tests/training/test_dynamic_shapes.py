import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.jit.cache import TraceCache


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(24, 24), nn.Linear(24, 3)

    def forward(self, x):
        return self.out(cr.tanh(self.hidden(x)).mean(1))


def fit(out, stop=None):
    """Eight batches, each of another length. Long sums are split in a way that depends on the plan."""
    generator = np.random.default_rng(0)
    samples = [(generator.standard_normal((130 + i // 8 * 5, 24), np.float32), i % 3) for i in range(64)]

    def schedule(done):
        if round(done * 8) == stop:
            raise InterruptedError
        return 1

    cr.manual_seed(0)
    options = {"epochs": 1, "schedule": schedule, "out": out, "resume": True, "checkpoint_seconds": 1e-9}
    return cr.fit(Tagger(), cr.data.DataLoader(samples, 8), progress=False, **options).model.hidden.weight.tolist()


def test_varying_lengths_take_one_more_trace_and_resume_bit_for_bit(tmp_path, monkeypatch):
    traces, trace = [], TraceCache._trace
    monkeypatch.setattr(TraceCache, "_trace", lambda cache, *rest: (traces.append(cache.name), trace(cache, *rest))[1])
    whole = fit(tmp_path / "whole")
    assert traces.count("_update") == 2
    with pytest.raises(InterruptedError):
        fit(tmp_path / "stopped", 3)
    assert fit(tmp_path / "stopped") == whole
