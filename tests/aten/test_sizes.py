"""One trace of an operator serves all sizes, with its gradient."""

import pytest

import corundum as cr
from corundum.aten import OPERATORS
from symbolic import assert_symbolic


class Aten:
    """`A.add__Tensor` is "add.Tensor"."""

    def __getattr__(self, name):
        return OPERATORS.get(f"{name}.default") or OPERATORS[".".join(name.rsplit("__", 1))]


A, END = Aten(), 2**63 - 1
SIZES = [{"b": 3, "n": 9, "h": 10, "w": 13}, {"b": 5, "n": 12, "h": 17, "w": 11}, {"b": 4, "n": 15, "h": 12, "w": 18}]
ROWS, IMAGES, HEADS = "b,n,8", "b,4,h,w", "b,2,n,4"


def lstm(x, first, second):
    state = A.zeros([1, x.shape[0], 2])
    return A.lstm__input(x, [state, state], [first, second], False, 1, 0.0, False, False, True)


CASES = {
    "view": (ROWS, lambda x: A.view(x, [A.sym_size__int(x, 0), -1, 2, 4])),
    "flatten": (ROWS, lambda x: A.unflatten__int(A.flatten__using_ints(x, 0, 1), 0, [-1, x.shape[1]])),
    "squeeze": (ROWS, lambda x: A.squeeze(A.unsqueeze(x, -2))),
    "expand": (ROWS, lambda x: A.expand(x[:, None], [-1, x.shape[1], -1, 8])),
    "slice": (
        ROWS,
        lambda x: (A.slice__Tensor(x, 1, 1, END), A.slice__Tensor(x, 1, 0, -1, 2), A.select__int(x, 1, -1)),
    ),
    "slice of a table": (f"{ROWS} 1,512,8", lambda x, table: x + A.slice__Tensor(table, 1, 0, x.shape[1])),
    "narrow": (ROWS, lambda x: A.narrow(x, 1, -3, 2)),
    "split": (ROWS, lambda x: (*A.split__Tensor(x, 3, 2), *A.split_with_sizes(x, [1, x.shape[1] - 1], 1))),
    "chunk": (ROWS, lambda x: (*A.chunk(x, 2, 1), *A.tensor_split__sections(x, 2, 1))),
    "unfold": (ROWS, lambda x: (A.unfold(x, 1, 3, 2), A.unfold(x, 1, 2, 2))),
    "cat": (ROWS, lambda x: (A.cat([x, A.zeros([0]), x[:, :1]], 1), A.stack([x, x], -1))),
    "repeat": (ROWS, lambda x: (A.repeat(x, [1, 2, 1]), A.repeat_interleave__self_int(x, 2, 1))),
    "flip and roll": (ROWS, lambda x: (A.flip(x, [1]), A.roll(x, [2], [1]))),
    "triangles": (ROWS, lambda x: A.triu(A.full([x.shape[1], x.shape[1] + 1], -1.0), 1)),
    "pad": (IMAGES, lambda x: (A.constant_pad_nd(x, [0, 1, 2, 0]), A.pad(x, [1, 1, 1, 1], "reflect"))),
    "creation": (ROWS, lambda x: (A.arange(x.shape[1]), A.new_ones(x, x.shape[:2]), A.linspace(0, 1, x.shape[1]))),
    "sizes as numbers": (ROWS, lambda x: A.add__Tensor(A.div__Tensor(x, x.shape[1] ** 0.5), A.sym_numel(x))),
    "masks": (ROWS, lambda x: A.masked_fill__Scalar(x, A.le__Scalar(A.arange(8), x.shape[0]), -1.0)),
    "reductions": (ROWS, lambda x: (A.sum__dim_IntList(x, [1]), A.mean(x), A.amax(x, [0]), *A.max__dim(x, 1))),
    "deviation": (ROWS, lambda x: (A.std__correction(x, [1]), A.linalg_vector_norm(x, 2, [1]), A.logsumexp(x, [1]))),
    "scans": (ROWS, lambda x: (A.cumsum(x, 1), A.any__dim(x > 0, 1), A.argmax(x, 1))),
    "doubling scans": ("3,n,8", lambda x: A.cummax(A.cat([x, x[:, :1]], 1), 1)),
    "reducing scatter": ("n,1 n,1<5", lambda x, at: A.scatter_reduce__two(x, 0, at, x * 2, "amax")),
    "sorting": (ROWS, lambda x: (*A.sort(x, 1), *A.topk(x, 2, 1))),
    "softmax": (ROWS, lambda x: (A.softmax__int(x, 1), A._log_softmax(x, 0, False))),
    "products": (f"{ROWS} 5,8 5", lambda x, w, b: (A.linear(x, w, b), A.addmm(b, x[0], w.T), A.bmm(x, x.mT))),
    "einsum": (ROWS, lambda x: A.einsum("bid,bjd->bij", [x, x])),
    "embedding": ("b,n<7 7,3", lambda ids, table: A.embedding(table, ids, 0)),
    "index": (f"{ROWS} b<2", lambda x, at: (A.index__Tensor(x, [A.arange(x.shape[0]), at]), A.index_select(x, 1, at))),
    "gather": (f"{ROWS} b,2,8<5", lambda x, at: (A.gather(x, 1, at), A.scatter_add(x, 1, at, x))),
    "put": (
        f"{ROWS} b<2",
        lambda x, at: (A.index_put(x, [None, at], x[0, 0], True), A.index_put(x, [x > 0], x[0, 0, 0])),
    ),
    "masked scatter": (ROWS, lambda x: A.masked_scatter(x, x > 0, x * 2)),
    "slice scatter": (ROWS, lambda x: (A.slice_scatter(x, x[:, :-1], 1, 1, END), A.select_scatter(x, x[:, 0], 1, -1))),
    "in place": (ROWS, lambda x: (y := x * 2, A.add___Tensor(A.slice__Tensor(y, 1, 1, END), 1))),
    "dropout": (ROWS, lambda x: (A.dropout(x, 0.5, True), *A.native_dropout(x, 0.5, True))),
    "layer norm": (f"{ROWS} 8", lambda x, w: (*A.native_layer_norm(x, [8], w, w, 1e-5), A.rms_norm(x, [8], w))),
    "attention": (HEADS, lambda x: A.scaled_dot_product_attention(x, x, x, x[:, :1, None, :, 0])),
    "cross-entropy": ("b,7,n b,n<7", lambda x, labels: A.cross_entropy_loss(x, labels)),
    "lstm": (f"{ROWS} 8,8 8,2", lstm),
    "convolution": (f"{IMAGES} 4,2,3,3", lambda x, w: A.conv2d(x, w, None, [2, 2], [1, 1], [1, 1], 2)),
    "padded convolution": (f"{IMAGES} 4,4,3,3", lambda x, w: A.conv2d(A.pad(x, [0, 1, 0, 1]), w, None, [2, 2])),
    "transposed": (f"{IMAGES} 4,2,3,3", lambda x, w: A.conv_transpose2d__input(x, w, None, [2, 2])),
    "batch norm": (IMAGES, lambda x: A.native_batch_norm(x, None, None, cr.zeros(4), cr.ones(4), True, 0.1, 1e-5)),
    "group norm": (IMAGES, lambda x: A.group_norm(x, 2)),
    "pooling": (
        IMAGES,
        lambda x: (A.max_pool2d(x, [3], [2], [1]), A.avg_pool2d(x, [2]), A.adaptive_avg_pool2d(x, [1, 1])),
    ),
    "resizing": (
        IMAGES,
        lambda x: (
            A.upsample_nearest2d__vec(x, None, [2.0, 2.0]),
            A.upsample_bilinear2d__vec(x, [x.shape[2] + 3, 20], False, None),
            A._upsample_nearest_exact2d__vec(x, [5, 5], None),
            A._upsample_bicubic2d_aa__vec(x, [5, 5], False, None),
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_no_size_is_fixed(name):
    layouts, function = CASES[name]
    assert_symbolic(function, layouts, SIZES)
