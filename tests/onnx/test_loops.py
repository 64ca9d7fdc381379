"""Loops and branches are refused by name."""

import numpy as np
import pytest

import corundum as cr
from exports import Applying, Exported

FLOWS = {
    "scan": lambda x: cr.scan(lambda x, _: (x[cr.argsort(x)], None), x, length=2)[0],
    "cond": lambda x: cr.cond(x.sum() > 0, cr.sin, cr.cos, x),
    "while": lambda x: cr.while_loop(lambda x: x.sum() > 0, cr.negative, x),
}


@pytest.mark.parametrize("name", FLOWS)
def test_it_is_refused(name, tmp_path):
    with pytest.raises(cr.onnx.ExportError, match=f"primitive {name} cannot be exported: loops and branches"):
        Exported(Applying(FLOWS[name]), [np.ones(3, np.float32)], tmp_path, dynamic_axes={})
