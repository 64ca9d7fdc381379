"""Let a product in float32 read frozen weights of half precision as they are, so that no wide copy of them is kept."""

from corundum.compiler.patterns import Capture, Op, RuleSet, ZeroOrOne, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import HALF_PRECISION, float32
from corundum.ir.graph import Graph
from corundum.primitives.elementwise.arithmetic import Cast
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.shape.views import Transpose


def keep_weights_narrow(graph: Graph) -> Graph:
    """Only the CPU's kernels widen their weights themselves."""
    frozen = (entry.value for entry in graph.inputs if entry.frozen)
    narrow, rules = {x for x in frozen if x.spec.dtype in HALF_PRECISION and x.spec.device == "cpu"}, RuleSet()
    widened = Op(Cast(float32), Capture("weight", lambda value: value.root in narrow))
    rules.on(Op(MatMul | Convolution, "x", ZeroOrOne(Op(Transpose, widened, name="turned")), name="out"))(_without_cast)
    return apply_rules(graph, rules) if narrow else graph


def _without_cast(out: GraphValue, x: GraphValue, weight: GraphValue, turned: GraphValue | None = None) -> GraphValue:
    return out.primitive(x, weight if turned is None else turned.primitive(weight))
