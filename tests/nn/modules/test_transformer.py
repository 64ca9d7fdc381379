import numpy as np
import pytest

import corundum as cr
from corundum import nn
from nn.checks import assert_close, assert_follows, draw, randomised

PADDING = np.arange(5) >= np.array([[5], [3]])


class Reference:
    """The paper's formulas, over a state dict with PyTorch's keys. Sequences are `[batch, length, 8]`, in two heads."""

    def __init__(self, model, norm_first):
        self.state, self.norm_first = {name: np.asarray(x) for name, x in model.state_dict().items()}, norm_first

    def linear(self, prefix, x):
        return x @ self.state[f"{prefix}weight"].T + self.state[f"{prefix}bias"]

    def norm(self, name, x):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * self.state[f"{name}.weight"] + self.state[f"{name}.bias"]

    def attend(self, name, x, memory, hidden):
        query, key, value = (
            self.linear(f"{name}.in_proj_", source).reshape(len(x), -1, 3, 2, 4)[:, :, part]
            for part, source in enumerate((x, memory, memory))
        )
        weights = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) / 2) * ~hidden
        mixed = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value)
        return self.linear(f"{name}.out_proj.", mixed.reshape(x.shape))

    def layer(self, name, x, hidden, memory=None):
        bodies = [lambda x: self.attend(f"{name}.self_attn", x, x, hidden)]
        if memory is not None:
            bodies.append(lambda x: self.attend(f"{name}.multihead_attn", x, memory, PADDING[:, None, None]))
        bodies.append(lambda x: self.linear(f"{name}.linear2.", np.maximum(self.linear(f"{name}.linear1.", x), 0)))
        for number, body in enumerate(bodies, 1):
            norm = f"{name}.norm{number}"
            x = x + body(self.norm(norm, x)) if self.norm_first else self.norm(norm, x + body(x))
        return x

    def __call__(self, source, target):
        for number in range(2):
            source = self.layer(f"encoder.layers.{number}", source, PADDING[:, None, None])
        future, memory = ~np.tri(target.shape[1], dtype=bool), self.norm("encoder.norm", source)
        return self.norm("decoder.norm", self.layer("decoder.layers.0", target, future, memory))


@pytest.mark.parametrize(("norm_first", "compiled"), [(False, False), (True, False), (False, True)])
def test_it_follows_the_formulas(norm_first, compiled):
    model = randomised(nn.Transformer(8, 2, 2, 1, 12, batch_first=True, norm_first=norm_first)).eval()
    masks = dict.fromkeys(["src_key_padding_mask", "memory_key_padding_mask"], cr.asarray(PADDING))
    masks |= {"tgt_is_causal": True} if norm_first else {"tgt_mask": model.generate_square_subsequent_mask(4)}
    sequences = draw(2, 5, 8), draw(2, 4, 8, seed=6)
    assert_follows(lambda *x: model(*x, **masks), Reference(model, norm_first), *sequences, compiled=compiled)


def test_the_layers_of_a_stack_begin_equal_and_are_apart():
    first, second = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12), 2).layers
    assert_close(first.linear1.weight.detach(), np.asarray(second.linear1.weight.detach()))
    assert not {*map(id, first.parameters())} & {*map(id, second.parameters())}


def test_dropout_acts_on_each_block_in_training():
    layer, x = nn.TransformerEncoderLayer(8, 2, 12, dropout=1, norm_first=True), draw(5, 2, 8).astype(np.float32)
    assert_close(layer(cr.asarray(x)).detach(), x)
    assert not np.allclose(layer.eval()(cr.asarray(x)).detach(), x)
