import math

import pytest

from corundum.compiler.patterns import Capture, Near, Op, RuleSet, ZeroOrMore, ZeroOrOne, apply_rules, match
from corundum.compiler.verifier import verify_graph
from corundum.ir.dtypes import float16, float32
from corundum.primitives.elementwise.arithmetic import Add, Cast, Divide, Multiply, Negative, Relu, Subtract
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.elementwise.transcendental import Erf, Exp
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.shape.views import Reshape, Transpose
from graphs import assert_close, normal, referenced, traced

X = normal(3, 4)


def captures(pattern, function, inputs=1):
    """For each name, the number of the input that it captured, or else the name of the primitive."""
    graph = traced(function, *[X] * inputs)
    names = {entry.value: number for number, entry in enumerate(graph.inputs)}
    found = match(pattern, graph.outputs[0].value)
    return found and {name: value.primitive.name if value.node else names[value] for name, value in found.items()}


def rewritten(rules, function):
    graph = apply_rules(traced(function, X), rules)
    verify_graph(graph)
    return [node.primitive.name for node in graph.nodes]


def test_only_commutative_operands_match_in_either_order():
    assert captures(Op(Add, Op(Exp, "a"), "b"), lambda x, y: x + Exp()(y), 2) == {"a": 1, "b": 0}
    assert captures(Op(Subtract, Op(Exp, "a"), "b"), lambda x, y: x - Exp()(y), 2) is None


def test_a_repeated_name_captures_one_value_and_makes_an_earlier_operand_backtrack():
    pattern = Op(Subtract, Op(Multiply, "a", "b"), "a")
    assert captures(pattern, lambda x, y: x * y - y, 2) == {"a": 1, "b": 0}
    assert captures(pattern, lambda x, y, z: x * y - z, 3) is None
    twice = Op(Subtract, "e", Op(Exp, name="e"))
    assert captures(twice, lambda x: (e := Exp()(x)) - e) == {"e": "exp"}
    assert captures(twice, lambda x: x - Exp()(x)) is None


def test_a_number_matches_a_scalar_constant_within_its_tolerance():
    assert captures(Op(Multiply, "x", math.pi), lambda x: x * 3.1415927) == {"x": 0}
    assert captures(Op(Multiply, "x", math.pi), lambda x: x * 3.1416) is None
    assert captures(Op(Multiply, "x", Near(math.pi, 1e-4)), lambda x: x * 3.1416) == {"x": 0}
    assert captures(Op(Multiply, "x", 1), lambda x: x * x) is None


def test_a_primitive_matches_with_its_parameters_and_a_class_with_any():
    def narrow(x):
        return x.astype(float16)

    assert captures(Op(Cast(float16), "x"), narrow) == captures(Op(Exp | Cast, "x"), narrow) == {"x": 0}
    assert captures(Op(Cast(float32), "x"), narrow) is None


def test_conditions():
    is_input = Capture("x", lambda value: value.node is None)
    assert captures(Op(Add, is_input, "y"), lambda x: Exp()(x) + x) == {"x": 0, "y": "exp"}
    assert captures(Op(Exp, "x", when=lambda value: value.spec.ndim == 3), Exp()) is None


def test_only_the_first_output_of_a_node_matches():
    def statistics(x):
        return Normalize((1,), 1e-5).outputs(x, x._constant(1, float32), x._constant(0, float32))

    assert captures(Op(Normalize, name="out"), statistics) == {"out": "normalize"}
    assert captures(Op(Normalize, name="out"), lambda x: statistics(x)[1]) is None


def test_optional_and_repeated_nodes():
    pattern = Op(Relu, ZeroOrOne(Op(Add, ZeroOrMore(Op(Reshape, Op(Exp, "x"))), "bias")))
    assert captures(pattern, lambda x: Relu()(Exp()(x))) == {"x": 0}
    reshapes = captures(pattern, lambda x, y: Relu()(y + Exp()(x).reshape((12,)).reshape((3, 4))), 2)
    assert reshapes == {"x": 0, "bias": 1}
    assert captures(pattern, lambda x: Relu()(Transpose((1, 0))(Exp()(x)))) is None


@pytest.mark.parametrize(
    "spelled",
    [
        lambda x: x * 0.5 * (1 + Erf()(x / 1.4142)),
        lambda x: (Erf()(x / math.sqrt(2)) + 1) * (0.5 * x),
    ],
)
def test_a_gelu_that_is_spelled_out_becomes_one_node(spelled):
    rules, erf = RuleSet(), Op(Erf, Op(Divide, "x", Near(math.sqrt(2), 1e-4)))
    rules.on(Op(Multiply, Op(Multiply, "x", 0.5), Op(Add, erf, 1)))(lambda x: Gelu()(x))
    assert_close(referenced(spelled, X)[0], referenced(Gelu(), X)[0], 1e-4)
    assert rewritten(rules, lambda x: spelled(spelled(x))) == ["gelu", "gelu"]


def test_a_rule_that_declines_leaves_nothing_and_gets_the_next_match():
    rules = RuleSet()

    @rules.on(Op(Add, "a", "b"))
    def subtract(a, b):
        Exp()(a)
        return b - a.operands[0] if a.value.primitive == Negative() else None

    assert rewritten(rules, lambda x: x + -x) == ["subtract"]
    graph = traced(lambda x: x + x, X)
    assert apply_rules(graph, rules) is graph
    assert len(graph.nodes) == 1


def test_single_use_counts_operands_and_outputs():
    rules = RuleSet()
    rules.on(Op(Relu, Op(Exp, name="e", single_use=True)))(lambda e: e)
    assert rewritten(rules, lambda x: Relu()(Exp()(x))) == ["exp"]
    assert rewritten(rules, lambda x: [Relu()(e := Exp()(x)), e]) == ["exp", "relu"]
    assert rewritten(rules, lambda x: Relu()(e := Exp()(x)) + e) == ["exp", "relu", "add"]


def test_a_value_inherits_the_uses_of_what_it_replaces():
    rules = RuleSet()
    rules.on(Op(Negative, "x"))(lambda x: x)
    rules.on(Op(Relu, Op(Exp, name="e", single_use=True)))(lambda e: e)
    assert rewritten(rules, lambda x: [Relu()(e := -Exp()(x)), e]) == ["exp", "relu"]


def test_a_use_that_a_later_rewrite_removes_no_longer_blocks_an_earlier_one():
    rules = RuleSet()
    rules.on(Op(Relu, Op(Exp, name="e", single_use=True)))(lambda e: e)
    rules.on(Op(Subtract, "x", "x"))(lambda x: x.operands[0] * 0)
    assert rewritten(rules, lambda x: [Relu()(e := Exp()(x)), e - e]) == ["exp", "multiply"]


def test_new_nodes_are_rewritten_in_the_same_sweep_at_any_depth():
    rules, tried, depth = RuleSet(), [], 3000

    @rules.on(Op(Negative, Op(Exp, "x"), when=lambda value: not tried.append(value)))
    def sink(x):
        return Exp()(-x)

    def chain(x):
        for _ in range(depth):
            x = Exp()(x)
        return -x

    assert rewritten(rules, chain) == ["negative"] + ["exp"] * depth
    assert len(tried) == depth + 1


def test_a_rule_must_keep_the_spec():
    rules = RuleSet()
    rules.on(Op(Cast, "x"))(lambda x: x)
    with pytest.raises(AssertionError, match="a rule changed Cast"):
        rewritten(rules, lambda x: x.astype(float16))
