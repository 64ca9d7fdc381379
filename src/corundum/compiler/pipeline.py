"""The graph passes, in order: from a traced graph to scheduled fusion groups."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from corundum.compiler.backend import Backend
from corundum.compiler.passes.absorb_dequantize import absorb_dequantize
from corundum.compiler.passes.decompose import decompose
from corundum.compiler.passes.embedding_matmul import reorder_embedding_matmul
from corundum.compiler.passes.fold_batch_norm import fold_batch_norm
from corundum.compiler.passes.fuse import fuse
from corundum.compiler.passes.layout import Layout, assign_layouts
from corundum.compiler.passes.loops import optimize_loops
from corundum.compiler.passes.narrow_weights import keep_weights_narrow
from corundum.compiler.passes.non_finite import propagate_non_finite
from corundum.compiler.passes.quantize import quantize_layers, quantize_loops
from corundum.compiler.passes.schedule import schedule
from corundum.compiler.passes.simplify import eliminate_common_subexpressions, simplify
from corundum.compiler.passes.slice_gradients import add_slices_in_place
from corundum.compiler.plan import FusionGroup
from corundum.compiler.printer import format_graph
from corundum.compiler.verifier import InvalidGraphError, verify_graph, verify_schedule
from corundum.ir.graph import Graph

always_verify = False
"""The tests set this. Otherwise only the graphs that are dumped are verified."""


def graph_passes(backend: Backend) -> list[tuple[str, Callable[[Graph], Graph]]]:
    return [
        ("eliminate_common_subexpressions", eliminate_common_subexpressions),
        ("simplify", simplify),
        ("absorb_dequantize", absorb_dequantize),
        ("propagate_non_finite", propagate_non_finite),
        ("quantize_layers", quantize_layers),
        ("optimize_loops", optimize_loops),
        ("quantize_loops", quantize_loops),
        ("fold_batch_norm", fold_batch_norm),
        ("reorder_embedding_matmul", reorder_embedding_matmul),
        ("keep_weights_narrow", keep_weights_narrow),
        ("add_slices_in_place", add_slices_in_place),
        ("decompose", partial(decompose, opaque=backend.decomposes)),
        ("simplify", simplify),
    ]


def optimize(graph: Graph, backend: Backend) -> tuple[Graph, Layout, list[FusionGroup]]:
    _after("tracing", graph)
    for name, run in graph_passes(backend):
        graph = run(graph)
        _after(name, graph)
    graph, layout = assign_layouts(graph, backend)
    _after("assign_layouts", graph, layout)
    groups = schedule(fuse(graph, layout))
    _after("fuse and schedule", graph, layout, groups)
    return graph, layout, groups


def dumps_graphs() -> bool:
    return os.environ.get("CORUNDUM_DUMP_GRAPHS", "") not in ("", "0")


def _after(name: str, graph: Graph, layout: Layout | None = None, groups: Sequence[FusionGroup] | None = None) -> None:
    if dumps := dumps_graphs():
        print(f"# After {name}\n{format_graph(graph, layout, groups or ())}\n", file=sys.stderr)
    if dumps or always_verify:
        try:
            verify_graph(graph) if groups is None else verify_schedule(graph, groups)
        except InvalidGraphError as error:
            raise InvalidGraphError(f"After {name}: {error}") from None
