import numpy as np
import pytest

import corundum as cr
from corundum import nn
from graphs import normal


@pytest.mark.parametrize("compiled", [False, True])
def test_a_cache_gives_what_it_does_on_the_cpu_until_it_is_full(gpu, compiled):
    ours, reference = nn.KVCache(2, 2, 8, 4, device=gpu), nn.KVCache(2, 2, 8, 4)
    ours.keys.fill_(np.nan), ours.values.fill_(np.nan)
    step = cr.compile(ours) if compiled else ours
    for seed, tokens in enumerate([3, 1, 1, 1, 1, 1]):
        operands = [cr.asarray(normal(2, heads, tokens, 4, seed=3 * seed + i)) for i, heads in enumerate((4, 2, 2))]
        out = step(*(x.to(gpu) for x in operands))
        np.testing.assert_allclose(out.to("cpu"), reference(*operands), atol=2e-6)
    with pytest.raises(ValueError, match="capacity"):
        step(*(x.to(gpu) for x in operands))
    np.testing.assert_equal(*([x.to("cpu").numpy() for x in cache.buffers()] for cache in (ours, reference)))
