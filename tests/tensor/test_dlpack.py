import numpy as np
import pytest

import corundum as cr


def test_from_dlpack_shares_and_never_overwrites():
    array = np.zeros((2, 4), np.float32)
    x = cr.from_dlpack(array[:, ::2])
    copied = cr.asarray(x)
    array += 1
    assert x.tolist() == [[1, 1], [1, 1]]
    assert copied.tolist() == [[0, 0], [0, 0]]
    x[0] = 5
    assert x.tolist() == [[5, 5], [1, 1]]
    assert (array == 1).all()


def test_read_only_arrays_can_be_shared():
    assert cr.from_dlpack(np.broadcast_to(np.float32(2), (3,))).tolist() == [2, 2, 2]


def test_a_consumer_cannot_change_a_tensor():
    x = cr.ones(3)
    exported = np.from_dlpack(x)
    assert exported.tolist() == [1, 1, 1]
    assert not np.shares_memory(exported, np.asarray(x))
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, copy=False)


def test_bfloat16_makes_the_round_trip():
    class Foreign:
        __dlpack__ = staticmethod(cr.asarray([1.5, -2], dtype=cr.bfloat16).__dlpack__)
        __dlpack_device__ = staticmethod(lambda: (1, 0))

    x = cr.from_dlpack(Foreign())
    assert (x.dtype, x.tolist()) == (cr.bfloat16, [1.5, -2])


def test_from_dlpack_names_what_it_cannot_take():
    with pytest.raises(TypeError, match="list"):
        cr.from_dlpack([1.0])
    with pytest.raises(cr.DTypeError, match="complex"):
        cr.from_dlpack(np.zeros(2, np.complex64))


def test_a_compiled_step_sees_shared_weights_change_and_leaves_them_alone():
    array = np.ones((8, 8), np.float32)
    weight, total = cr.from_dlpack(array), cr.from_dlpack(array)

    @cr.compile
    def step(x):
        total.__iadd__(1)
        return x @ weight

    assert step(cr.ones((2, 8))).max().item() == 8
    array *= 3
    assert step(cr.ones((2, 8))).max().item() == 24
    assert (array == 3).all()


class Product(cr.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x)
        return x * weight

    @staticmethod
    def backward(ctx, grad):
        return None, grad * ctx.saved_tensors[0]


@pytest.mark.parametrize("multiply", [cr.multiply, cr.compile(cr.multiply), Product.apply])
def test_the_tape_keeps_a_batch_whose_buffer_is_refilled(multiply):
    buffer, weight = np.full(2, 3, np.float32), cr.ones(2, requires_grad=True)
    loss = multiply(cr.from_dlpack(buffer), weight).sum()
    buffer[:] = 5
    loss.backward()
    assert weight.grad.tolist() == [3, 3]


def test_astype_copies_shared_memory():
    buffer = np.ones(2, np.float32)
    x = cr.astype(cr.from_dlpack(buffer), cr.float32)
    buffer[:] = 5
    assert x.tolist() == [1, 1]


def test_pinned_memory_is_the_cpus():
    class Pinned:
        def __dlpack__(self, **options):
            return np.arange(3.0).__dlpack__(**options)

        def __dlpack_device__(self):
            return 3, 0

    assert cr.from_dlpack(Pinned()).tolist() == [0, 1, 2]
