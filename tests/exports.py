"""Exports a module and runs the file in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import corundum as cr
from corundum import nn
from corundum.jit.pytree import flatten


class Applying(nn.Module):
    """A function of tensors as a module, which owns the layers that it is given by name."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs):
        return self.function(*inputs)


class Exported:
    def __init__(self, module, examples, folder, **options):
        path = folder / "model.onnx"
        cr.onnx.export(module, examples, path, **options)
        self.module, self.graph = module, onnx.load(path).graph
        self.operators = [node.op_type for node in self.graph.node]
        self.shapes = {
            port.name: [axis.dim_param or axis.dim_value for axis in port.type.tensor_type.shape.dim]
            for port in (*self.graph.input, *self.graph.output)
        }
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")  # Or it rounds the inputs.
        self._session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    def __call__(self, *arrays):
        return self._session.run(None, {port.name: x for port, x in zip(self.graph.input, arrays, strict=True)})

    def check(self, *arrays, tolerance=1e-5):
        """The file must give what the module gives eagerly."""
        results = []
        with cr.no_grad():
            flatten(self.module(*map(cr.asarray, arrays)), results)
        assert_agree(self(*arrays), [np.asarray(result) for result in results], tolerance)


def assert_agree(actual, expected, tolerance=1e-5):
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
