"""The graph passes, in order: from a traced graph to scheduled fusion groups."""

from corundum.compiler.backend import Backend
from corundum.compiler.passes.decompose import decompose
from corundum.compiler.passes.embedding_matmul import reorder_embedding_matmul
from corundum.compiler.passes.fold_batch_norm import fold_batch_norm
from corundum.compiler.passes.fuse import fuse
from corundum.compiler.passes.layout import Layout, assign_layouts
from corundum.compiler.passes.schedule import schedule
from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.compiler.plan import FusionGroup
from corundum.ir.graph import Graph


def optimize(graph: Graph, backend: Backend) -> tuple[Graph, Layout, list[FusionGroup]]:
    graph = reorder_embedding_matmul(fold_batch_norm(simplify(eliminate_common_subexpressions(graph))))
    graph = simplify(decompose(graph, backend.decomposes))
    graph, layout = assign_layouts(graph, backend)
    groups = schedule(fuse(graph, layout))
    return graph, layout, groups
