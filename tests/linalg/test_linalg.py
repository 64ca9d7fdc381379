"""Values against array-api-strict and SciPy, and gradients against finite differences, on stacks of matrices."""

from math import inf
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import corundum as cr
from corundum import linalg

GENERATOR = np.random.default_rng(0)
SQUARE, TALL, WIDE, VECTOR = (GENERATOR.normal(size=shape) for shape in [(2, 4, 4), (2, 1, 4, 3), (3, 4), 4])
DEFINITE = SQUARE @ SQUARE.mT + np.eye(4)
LARGE = GENERATOR.normal(size=(150, 150)) + 20 * np.eye(150)
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])


def triangular(a, b, *, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    a = np.where(np.eye(a.shape[-1]), 1, a) if unitriangular else a
    return np.linalg.inv(a) @ b if left else b @ np.linalg.inv(a)


def squared(factor, upper):
    lower = np.tril(factor.mT if upper else factor)
    return lower @ lower.mT


BEYOND = SimpleNamespace(
    solve_triangular=triangular,
    cholesky_solve=lambda factor, b, upper=False: np.linalg.solve(squared(factor, upper), b),
    cholesky_inverse=lambda factor, upper=False: np.linalg.inv(squared(factor, upper)),
    diag_embed=lambda x, offset: np.apply_along_axis(np.diag, -1, x, offset),
    khatri_rao=lambda a, b, c: scipy.linalg.khatri_rao(scipy.linalg.khatri_rao(a, b), c),
)


def each(names, *arguments, **options):
    return [pytest.param(name, arguments, options, id=name) for name in names.split()]


def over(names, *arguments, **choices):
    ((option, values),) = choices.items()
    return [case for value in values for case in each(names, *arguments, **{option: value})]


CASES = [
    *each("det slogdet inv", SQUARE),
    *each("eigh eigvalsh", DEFINITE),
    *(case for x in (SQUARE, TALL, WIDE) for case in each("qr svdvals pinv matrix_rank", x)),
    *(case for x in (SQUARE, TALL, WIDE) for case in each("svd", x, full_matrices=False)),
    *each("qr", WIDE, mode="complete"),
    *each("pinv matrix_rank", SQUARE, rtol=np.array([0.3, 0.6])),
    *each("pinv", np.eye(3)),
    *each("det", SINGULAR),
    *over("cholesky", DEFINITE, upper=(False, True)),
    *(case for b in (TALL, VECTOR) for case in each("solve cholesky_solve", DEFINITE, b)),
    *over("solve_triangular cholesky_solve", DEFINITE, TALL, upper=(False, True)),
    *over("solve_triangular", LARGE, LARGE[:, :2], upper=(False, True)),
    *each("solve_triangular", SQUARE, WIDE, upper=False, left=False, unitriangular=True),
    *each("solve_triangular", DEFINITE, VECTOR, upper=True, left=False),
    *over("cholesky_inverse", DEFINITE, upper=(False, True)),
    *(case for n in (-3, 0, 1, 6) for case in each("matrix_power", SQUARE, n)),
    *over("diagonal trace diag_embed", TALL, offset=(-2, 0, 1, 5)),
    *each("outer", VECTOR, VECTOR[:3]),
    *each("cross", TALL, WIDE.T),
    *each("cross", SINGULAR[None], WIDE[:, :1], axis=-2),
    *each("khatri_rao", WIDE, SQUARE[0], WIDE[:2]),
    *over("vector_norm", TALL, ord=(2, 1, 0, 3, 0.5, -1, -2, inf, -inf)),
    *each("vector_norm", TALL, axis=(0, -1), keepdims=True),
    *over("matrix_norm", TALL, ord=("fro", "nuc", 1, 2, inf, -1, -2, -inf)),
    *each("matrix_norm", WIDE, ord=1, keepdims=True),
]
WITHOUT_GRADIENTS = [
    *each("svd", TALL),
    *each("qr", TALL, mode="complete"),
    *each(
        "slogdet pinv matrix_rank",
        SINGULAR,
    ),
    *each("det slogdet inv cholesky eigh qr svd pinv", np.zeros((0, 3, 3))),
    *each("det inv cholesky eigh qr diagonal", np.zeros((2, 0, 0))),
    *over("vector_norm", np.array([0.0, 3]), ord=(0, -1, 0.5)),
]


def called(library, function, arguments, options):
    def converted(item):
        return library.asarray(item) if isinstance(item, np.ndarray) else item

    result = function(*map(converted, arguments), **{name: converted(value) for name, value in options.items()})
    return result if isinstance(result, tuple) else (result,)


def exact(name, arguments, options):
    library, home = (np, BEYOND) if hasattr(BEYOND, name) else (strict, strict.linalg)
    with np.errstate(divide="ignore"):
        return [np.from_dlpack(x) for x in called(library, getattr(home, name), arguments, options)]


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize(("name", "arguments", "options"), CASES + WITHOUT_GRADIENTS)
def test_values(name, arguments, options, dtype, limit):
    arguments = [item.astype(dtype) if isinstance(item, np.ndarray) else item for item in arguments]
    found = called(cr, getattr(linalg, name), arguments, options)
    for tensor, array in zip(found, exact(name, arguments, options), strict=True):
        assert_allclose(tensor.numpy(), array, rtol=limit, atol=limit, strict=True)


def is_differentiable(case):
    name, arguments, options = case.values
    counts = name == "matrix_rank" or options.get("ord") == 0 or (name == "matrix_power" and not arguments[1])
    return not counts and "rtol" not in options  # Cutting values that are not zero off has no rule.


def gradients(run, name, arguments, options, weights):
    def step(*tensors):
        outputs = called(cr, getattr(linalg, name), tensors, options)
        sum((x * weight).sum() for x, weight in zip(outputs, weights, strict=True)).backward()

    tensors = [cr.asarray(x, requires_grad=True) if isinstance(x, np.ndarray) else x for x in arguments]
    run(step)(*tensors)
    return {number: x.grad.numpy() for number, x in enumerate(tensors) if isinstance(x, cr.Tensor)}


DIFFERENTIABLE = list(filter(is_differentiable, CASES))
FIRST_OF_EACH = list({case.id: case for case in reversed(DIFFERENTIABLE)}.values())


@pytest.mark.parametrize(
    ("name", "arguments", "options", "run"),
    [
        pytest.param(*case.values, run, id=f"{case.id}-{way}")
        for way, run, cases in [("eager", lambda step: step, DIFFERENTIABLE), ("compiled", cr.compile, FIRST_OF_EACH)]
        for case in cases
    ],
)
def test_gradients_match_finite_differences(name, arguments, options, run):
    generator = np.random.default_rng(1)
    weights = [generator.normal(size=x.shape) for x in exact(name, arguments, options)]
    for number, grad in gradients(run, name, arguments, options, weights).items():
        direction = generator.normal(size=grad.shape)
        if name in ("cholesky", "eigh", "eigvalsh"):
            direction = direction + direction.mT
            assert_allclose(grad, grad.mT, atol=1e-12)

        def loss(step, number=number, direction=direction):
            moved = [x + step * direction if i == number else x for i, x in enumerate(arguments)]
            return sum(np.vdot(x, weight) for x, weight in zip(exact(name, moved, options), weights, strict=True))

        assert np.vdot(grad, direction) == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-6, abs=1e-7)


def test_gradients_are_finite_where_the_plain_rules_are_not():
    zero, identity = cr.zeros((3, 3), requires_grad=True), cr.eye(3).requires_grad_()
    (linalg.matrix_norm(zero) + linalg.vector_norm(zero, ord=3) + linalg.vector_norm(zero, ord=0.5)).backward()
    assert not zero.grad.any()
    (linalg.eigvalsh(identity).sum() + linalg.matrix_norm(identity, ord="nuc")).backward()
    assert_allclose(identity.grad, 2 * np.eye(3), atol=1e-6)


def test_norms_of_high_order_do_not_overflow():
    x = cr.asarray([[300.0, 400], [0, 0]])
    for order in (20, -20):
        expected = np.linalg.vector_norm([300.0, 400], ord=order), 0
        assert_allclose(linalg.vector_norm(x, axis=1, ord=order), expected, rtol=1e-6)


def test_integers_and_half_precision():
    assert linalg.inv(cr.asarray([[2, 0], [0, 4]])).tolist() == [[0.5, 0], [0, 0.25]]
    assert linalg.matrix_power(cr.asarray([[1, 1], [1, 0]]), 90)[0, 1].item() == 2880067194370816120
    narrow = cr.asarray([[300, 0], [0, 400]], dtype=cr.float16)
    assert [(x.dtype, x.item()) for x in (linalg.matrix_norm(narrow), linalg.svdvals(narrow)[0])] == [
        (cr.float16, 500),
        (cr.float16, 400),
    ]


def test_a_compiled_step_that_meets_a_singular_matrix_changes_nothing():
    total = cr.zeros((2, 2))

    @cr.compile
    def step(x):
        total.copy_(total + linalg.inv(x))

    step(cr.eye(2))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        step(cr.ones((2, 2)))
    assert total.tolist() == [[1, 0], [0, 1]]
    assert step.blueprint().profile(1)  # Its made-up matrices are singular too.


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: linalg.inv(np.stack([np.eye(3), SINGULAR])), linalg.LinAlgError, r"at \[1\] is singular"),
        (lambda: linalg.solve(SINGULAR, VECTOR[:3]), np.linalg.LinAlgError, "the matrix is singular"),
        (lambda: linalg.cholesky(-DEFINITE), linalg.LinAlgError, r"at \[0\] is not positive definite"),
        (lambda: linalg.cholesky(DEFINITE * np.nan), linalg.LinAlgError, "NaN"),
        (lambda: linalg.cholesky_inverse(np.zeros((2, 2))), linalg.LinAlgError, "diagonal holds a zero"),
        (lambda: linalg.svd(SQUARE * inf), linalg.LinAlgError, "infinity"),
        (lambda: linalg.eigh(SQUARE * np.nan), linalg.LinAlgError, "NaN"),
        (lambda: linalg.inv(WIDE), cr.ShapeError, "inv .* square"),
        (lambda: linalg.det(VECTOR), cr.ShapeError, "two axes"),
        (lambda: linalg.solve(SQUARE, WIDE), cr.ShapeError, "4 rows"),
        (lambda: linalg.solve(SQUARE, np.ones((3, 4, 1))), cr.ShapeError, "broadcast"),
        (lambda: linalg.cross(VECTOR, VECTOR), cr.ShapeError, "three"),
        (lambda: linalg.outer(WIDE, VECTOR), cr.ShapeError, "vectors"),
        (lambda: linalg.khatri_rao(WIDE, SINGULAR), cr.ShapeError, "columns"),
        (lambda: linalg.qr(WIDE, mode="raw"), ValueError, "mode"),
        (lambda: linalg.matrix_norm(WIDE, ord=3), ValueError, "order"),
        (lambda: linalg.vector_norm(WIDE, ord="fro"), ValueError, "order"),
        (
            lambda: linalg.qr(cr.asarray(TALL, requires_grad=True), mode="complete").R.sum().backward(),
            cr.GradientError,
            "reduced",
        ),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
