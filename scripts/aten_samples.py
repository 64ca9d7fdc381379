"""Check the table of ATen operators against PyTorch, on the samples with which PyTorch tests itself.

    python scripts/aten_samples.py [--part 1/4] [--dtypes float32 int64] [NAME ...]

Every ATen call that a sample makes is compared in values and gradients, and so are the calls that it decomposes into.
The exit status is 1 if any is wrong.
"""

import argparse
import random
import sys
import textwrap
import warnings
from collections import Counter, defaultdict

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import corundum as cr
from corundum.aten import OPERATORS, UnsupportedOperatorError

DTYPES = ("float32", "int64", "bool", "float64", "uint8", "bfloat16")
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
LARGEST = 20_000
"""The elements of a sample's tensors. Larger ones would compile kernels, which have tests of their own."""
UNSTABLE = ("sort.default", "argsort.default", "topk.default", "kthvalue.default", "median.dim", "nanmedian.dim")
NO_GRADIENTS = ("as_strided_scatter", "logical_")
"""PyTorch's own are wrong: they reach elements that were overwritten."""
OUTCOMES = ("wrong", "refused", "missing", "passed")
"""A sample has the first that any of its calls has. An operator is missing if it cannot be decomposed either."""


def name_of(operator):
    return f"{operator._schema.name.removeprefix('aten::')}.{operator._overloadname}"


def ours(argument):
    """An argument of PyTorch's, as the table takes it."""
    if isinstance(argument, torch.Tensor):
        x = argument.detach()
        return cr.asarray((x.float() if x.dtype == torch.bfloat16 else x).numpy(), dtype=ours(x.dtype))
    if isinstance(argument, torch.dtype):
        return getattr(cr, str(argument).removeprefix("torch."))
    if isinstance(argument, torch.device | torch.layout | torch.memory_format):
        return str(argument).removeprefix("torch.")
    return argument


def is_real(argument):
    """Whether corundum has anything like it."""
    if isinstance(argument, torch.Tensor):
        return argument.layout == torch.strided and not argument.is_neg() and is_real(argument.dtype)
    if isinstance(argument, torch.dtype):
        return not argument.is_complex and (argument.itemsize > 1 or not argument.is_floating_point)
    return not isinstance(argument, complex)


class Recorder(TorchDispatchMode):
    """In inference mode, it sees composite operators whole. Each call is kept with the tensors as they were before."""

    def __init__(self):
        super().__init__()
        self.calls, self.missing, self._covered = [], set(), False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, covered = kwargs or {}, self._covered
        known = name_of(operator) in OPERATORS and all(map(is_real, tree_leaves((args, kwargs))))
        if known:
            self.calls.append((operator, *tree_map(_copied, (args, kwargs))))
        self._covered = covered or known
        try:
            with self:
                result = operator.decompose(*args, **kwargs) if _is_composite(operator) else NotImplemented
        finally:
            self._covered = covered
        if result is not NotImplemented:
            return result
        if not (known or covered):
            self.missing.add(name_of(operator))
        return operator(*args, **kwargs)


def _is_composite(operator):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd")


def _copied(x):
    """With its strides and its offset."""
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return x
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _widened(x):
    return x.double() if _is_float(x) else torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x


def _is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point()


class Call:
    """One call of an operator, which can be made in either framework."""

    def __init__(self, operator, args, kwargs):
        self.operator, self.name, self.args, self.kwargs = operator, name_of(operator), args, kwargs
        self.named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False))
        self.floats = [x.dtype for x in tree_leaves(args) if _is_float(x)]

    @property
    def is_arbitrary(self):
        """Whether only the shapes and the dtypes of its results are defined."""
        named = self.named
        no_dropout = "attention" in self.name and not named.get("dropout_p")
        steady = no_dropout or False in (named.get("train"), named.get("training"), named.get("dropout"))
        return "empty" in self.name or (torch.Tag.nondeterministic_seeded in self.operator.tags and not steady)

    def in_pytorch(self, args, convert):
        return self._results(self.operator, args, tree_map(convert, self.kwargs), torch.log_softmax)

    def in_corundum(self, args):
        kwargs = tree_map(ours, self.kwargs)
        if self.name.startswith("as_strided"):
            kwargs |= {"self_stride": self.args[0].stride(), "self_offset": self.args[0].storage_offset()}
        return self._results(OPERATORS[self.name], args, kwargs, cr.nn.functional.log_softmax)

    def _results(self, function, args, kwargs, log_softmax):
        """All that the call gives and writes, as far as that is defined."""
        if self.name.startswith("ctc_loss"):  # PyTorch's gradient is right only once it has passed through this.
            args = log_softmax(args[0], -1), *args[1:]
        results = tree_leaves(function(*args, **kwargs))
        if "embedding_bag" in self.name:
            return results[:1]
        if self.name.startswith(("linalg_eigh", "linalg_svd.", "linalg_qr")):  # The signs of the vectors are free.
            return [abs(x) for x in results if x.ndim < args[0].ndim or self.named.get("full_matrices") is False]
        if self.name in UNSTABLE:  # The order of equal elements is free, so what the positions point to is compared.
            results[-1] = self._pointed_to(args[0], results[-1])
        writes = self.operator._schema.is_mutable or "batch_norm" in self.name or "instance_norm" in self.name
        return results + (tree_leaves(args) if writes and torch.Tag.inplace_view not in self.operator.tags else [])

    def _pointed_to(self, x, positions):
        x, dim = (
            torch.as_tensor(np.array(x.tolist())).reshape(x.shape or (1,)),
            self.named.get("dim", self.kwargs.get("dim", -1)),
        )
        index = torch.tensor(positions.tolist(), dtype=torch.int64).reshape(positions.shape)
        found = x.gather(dim, index if index.ndim == x.ndim else index.unsqueeze(dim))
        return found if isinstance(positions, torch.Tensor) else ours(found)

    def taped(self, convert):
        """The arguments, and the leaves among them in which PyTorch differentiates."""
        leaves, fixed = [], ["running_mean", "running_var", "pos_weight"]
        fixed += ["weight"] * ("loss" in self.name or "entropy" in self.name)

        def tape(x):
            if not _is_float(x):
                return convert(x)
            leaves.append(convert(x).requires_grad_())
            return leaves[-1] * 1 if self.operator._schema.is_mutable else leaves[-1]

        return [tree_map(convert if name in fixed else tape, x) for name, x in self.named.items()], leaves


def _compare(got, wanted, tolerance):
    """Raise unless the values agree. The absolute tolerance follows the largest of them."""
    if not isinstance(wanted, torch.Tensor):
        assert got == wanted or (got != got and wanted != wanted), f"{got} for {wanted}"
    elif wanted.is_floating_point():
        wanted = wanted.detach().double().numpy()
        largest = min(np.abs(wanted[np.isfinite(wanted)]).max(initial=1), 100)
        np.testing.assert_allclose(got.numpy().astype(float), wanted, tolerance, tolerance * largest / 5)
    else:
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def check(operator, args, kwargs=None):
    """Raise unless the table's operator gives the results, the writes and the gradients that PyTorch's does."""
    call = Call(operator, args, kwargs or {})
    wanted, got = call.in_pytorch(tree_map(_copied, args), _copied), call.in_corundum(tree_map(ours, args))
    for result, reference in zip(got, wanted, strict=True):
        if isinstance(reference, torch.Tensor):
            spec = tuple(reference.shape), ours(reference.dtype)
            assert (result.shape, result.dtype) == spec, f"{result.spec} for {spec}"
    if call.is_arbitrary:
        return
    tolerance = max(map(TOLERANCES.get, [torch.float64, *call.floats, *(x.dtype for x in wanted if _is_float(x))]))

    def compare_values(convert):
        for pair in zip(got, call.in_pytorch(tree_map(convert, args), convert), strict=True):
            _compare(*pair, tolerance)

    comparisons = [compare_values]
    if call.floats and all(dtype.itemsize > 2 for dtype in call.floats) and not call.name.startswith(NO_GRADIENTS):
        comparisons.append(lambda convert: _compare_gradients(call, convert, tolerance))
    for comparison in comparisons:
        try:
            comparison(_copied)
        except AssertionError:  # The rounding error may be PyTorch's, so its answer in float64 decides.
            comparison(lambda x: _widened(_copied(x)))


def _compare_gradients(call, convert, tolerance):
    try:
        args, leaves = call.taped(convert)
        results = {i: x for i, x in enumerate(call.in_pytorch(args, convert)) if _is_float(x) and x.requires_grad}
        generator = torch.Generator().manual_seed(0)
        weights = {i: torch.randn(x.shape, generator=generator) for i, x in results.items()}
        total = sum((results[i] * weight).sum() for i, weight in weights.items())
        wanted = torch.autograd.grad(total, leaves, materialize_grads=True) if results else None
    except (RuntimeError, ValueError):
        wanted = None
    if wanted is None:  # PyTorch has no gradient.
        return
    args, own = call.taped(ours)
    results = call.in_corundum(args)
    total = sum((results[i] * ours(weight)).sum() for i, weight in weights.items())
    if total.requires_grad:
        total.backward()
    for leaf, given, reference in zip(own, leaves, wanted, strict=True):
        # Outside a function's domain and at its poles, any gradient will do.
        defined = reference.to_dense().isfinite() & (~given.isnan() | ("nan" in call.name))
        if call.name in UNSTABLE:  # Any of several equal elements may get it.
            _, places, counts = np.unique(given.detach().numpy(), return_inverse=True, return_counts=True)
            defined &= torch.as_tensor(counts[places] == 1).reshape(given.shape)
        got = cr.zeros_like(leaf) if leaf.grad is None else leaf.grad
        _compare(cr.where(ours(defined), got, 0), reference.to_dense().where(defined, 0), tolerance)


def sweep(infos, dtypes, most=None, seed=0):
    """How many samples had each outcome, and for each outcome the operators that had it, with an example."""
    counts, examples, chooser = Counter(), defaultdict(dict), random.Random(seed)
    for info in infos:
        for dtype in (getattr(torch, name) for name in dtypes):
            samples = list(info.sample_inputs("cpu", dtype)) if info.supports_dtype(dtype, "cpu") else []
            if most is not None and len(samples) > most:
                samples = chooser.sample(samples, most)
            for sample in samples:
                found = _outcomes(info, sample)
                for outcome, name, example in found:
                    examples[outcome].setdefault(name, example)
                if found:
                    counts[min((each[0] for each in found), key=OUTCOMES.index)] += 1
    return counts, examples


def _outcomes(info, sample):
    recorder, given = Recorder(), ((sample.input, *sample.args), sample.kwargs)
    leaves = tree_leaves(given)
    if not all(map(is_real, leaves)) or any(isinstance(x, torch.Tensor) and x.numel() > LARGEST for x in leaves):
        return []
    for function in filter(None, (info.op, info.inplace_variant)):
        calls, missing = len(recorder.calls), set(recorder.missing)
        with torch.inference_mode():
            args, kwargs = tree_map(_copied, given)
            try:
                with recorder:
                    function(*args, **kwargs)
            except Exception:  # As in place, where the result has another shape.
                recorder.calls[calls:], recorder.missing = [], missing
        if function is not info.op:
            recorder.missing = missing
    found = [("missing", name, "") for name in recorder.missing]
    for operator, args, kwargs in recorder.calls:
        try:
            check(operator, args, kwargs)
            found.append(("passed", name_of(operator), ""))
        except UnsupportedOperatorError as error:
            found.append(("refused", name_of(operator), str(error)))
        except Exception as error:
            shown = tree_map(
                lambda x: f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else x, (args, kwargs)
            )
            found.append(
                ("wrong", name_of(operator), f"{shown} {type(error).__name__}: {' '.join(str(error).split())}")
            )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="entries of op_db; by default all")
    parser.add_argument("--part", default="1/1", help="check only one of so many parts")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--most", type=int, help="of the samples of each entry in each dtype")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    infos = [info for info in op_db if not options.names or info.name in options.names][part - 1 :: parts]
    counts, examples = sweep(infos, options.dtypes, options.most)
    print(textwrap.fill(" ".join(["missing:", *sorted(examples["missing"])]).replace(".default", ""), 120))
    for outcome in ("refused", "wrong"):
        for name, example in sorted(examples[outcome].items()):
            print(f"{outcome}: {name} {example:.420}")
    print(f"{len(examples['passed'])} operators checked. Samples:", *(f"{counts[each]} {each}" for each in OUTCOMES))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
