"""`corundum inspect`."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from typer import Option

from corundum.cli.models import open_model
from corundum.cli.options import ModelArgument, ShapesOption, WeightsOption, parse_shapes
from corundum.cli.terminal import printable, say
from corundum.compiler.report import table
from corundum.ir.spec import Shape
from corundum.wording import quantity


def inspect(
    path: ModelArgument,
    weights: WeightsOption = None,
    input_shape: ShapesOption = None,
    profile: Annotated[bool, Option("--profile", help="Run the model, and show the time of each kernel.")] = False,
) -> None:
    """Show a model's layers, with their shapes, parameters and FLOPs. It needs no weights."""
    model = open_model(path, weights, parse_shapes(input_shape), untrained=True)
    scheme = ["", *str(model.quantization).splitlines()] if model.quantization else []
    if (outline := model.outline()) is not None:
        say(f"model    {model.path} ({model.format})", *outline, *scheme)
        if profile:
            model.run_on(model.noise(model.input_shapes, np.random.default_rng(0)))
            for each in model.blueprints():
                say("")
                each.profile()
        return
    blueprint = model.module.blueprint(*model.input_shapes, dtype=model.input_dtypes)
    layers, whole = model.layers(blueprint), blueprint.summarize(model.module)

    facts = [
        ("model", f"{model.path} ({model.format}{' detector' * model.detects})"),
        ("weights", printable(model.weights or "none found")),
        ("input", _shapes(model.input_shapes)),
        ("output", _shapes(blueprint.output_shapes)),
    ]
    rows = [("layer", "kind", "output", "parameters", "FLOPs")]
    for name, kind, shapes, *counts in (*layers, whole._replace(path="all", kind=quantity(len(layers), "layer"))):
        parameters, flops = (f"{count:,}" if count else "" for count in counts)
        rows.append((printable(name), kind, _shapes(shapes), parameters, flops))
    rows[-1] = (*rows[-1][:2], "", *rows[-1][3:])
    say(*(f"{name:8} {value}" for name, value in facts), "", *table(rows, right=(3, 4)).splitlines(), "")
    say(
        f"Compiled: {quantity(blueprint.kernels, 'kernel')}, {blueprint.arena_bytes:,} bytes of working memory", *scheme
    )
    if profile:
        say("")
        blueprint.profile()


def _shapes(shapes: Sequence[Shape]) -> str:
    return ", ".join(str(list(shape)) for shape in shapes)
