import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from exports import Applying, Exported, normal


def test_a_cache_that_is_passed_in_and_out(tmp_path):
    def step(query, key, cache, lengths):
        cache = cache.copy()
        cache[cr.arange(len(cache)), :, lengths] = key
        options = {"is_causal": True, "enable_gqa": True, "causal_offset": lengths}
        return F.scaled_dot_product_attention(query, cache, cache, **options), cache

    def operands(*lengths):
        cache = normal(len(lengths), 2, 9, 8)
        for entry, length in enumerate(lengths):
            cache[entry, :, length:] = np.nan
        return normal(len(lengths), 4, 1, 8), normal(len(lengths), 2, 8), cache, np.array(lengths)

    exported = Exported(Applying(step), tuple(map(cr.asarray, operands(1, 2, 3))), tmp_path)
    exported.check(*operands(8, 0, 5))
    exported.check(*operands(4, 7))


def test_a_module_that_keeps_a_cache_is_refused(tmp_path):
    cache = nn.KVCache(1, 2, 9, 8)
    with pytest.raises(cr.onnx.ExportError, match="KVCache 'cache'"):
        cr.onnx.export(Applying(lambda x: cache(x, x, x), cache=cache), cr.ones((1, 2, 1, 8)), tmp_path / "model.onnx")
