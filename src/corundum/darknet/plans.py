"""What each section of a cfg means. All layers are checked and sized before any of them is allocated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import NamedTuple

from corundum import nn
from corundum.darknet import heads, layers, recurrent
from corundum.darknet.activations import ACTIVATIONS, NamedActivation
from corundum.darknet.cfg import Section
from corundum.ir.spec import Shape

FORKS = ("pjreddie", "alexeyab")
MOST_VALUES = 2**30
"""In all the weights, and in one sample's output of any layer. The largest published network has a quarter of it."""
_MOST_ANCHORS = 1024
_CORNERS = {"center": 0, "left_top": -1, "right_bottom": 1}


class LayerSpec(NamedTuple):
    make: Callable[[], nn.Module]
    shape: Shape
    """Of one sample's output: `(channels, height, width)` or `(values,)`."""
    floats: int = 0
    """In the weights file."""
    sources: tuple[int, ...] = ()
    """The layers whose outputs it takes, with -1 for the network's input. If none are given, the one before."""
    takes: int | None = 3
    """The number of axes in which it takes each sample, or None for any."""


@dataclass(frozen=True)
class SectionScope:
    """What a section may refer to."""

    section: Section
    fork: str
    earlier: Sequence[LayerSpec]
    shape: Shape
    """Of the layer before."""

    @property
    def image(self) -> Shape:
        return as_image(self.shape)

    def activation(self, default: str) -> str:
        return self.section.choice("activation", default, ACTIVATIONS)

    def sources(self, key: str) -> tuple[int, ...]:
        section, own = self.section, len(self.earlier)
        if key not in section:
            raise section.error(f"needs {key}=")
        for index in section.integers(key):
            if not -own <= index < own:
                raise section.error(f"this is layer {own}, so there is no layer {index} before it", key)
        return tuple(index % own for index in section.integers(key))

    def image_of(self, source: int) -> Shape:
        return as_image(self.earlier[source].shape)

    def strides(self) -> Shape:
        stride = self.section.integer("stride", 1)
        return self.section.integer("stride_y", stride), self.section.integer("stride_x", stride)

    def positions(self, span: int, padding: int) -> Shape:
        """Of a window, in the image with so much padding along each axis in all."""
        channels, *padded = self.image[0], self.image[1] + padding, self.image[2] + padding
        _require_sane(self.section, "a padded input", (channels, *padded))
        if span > min(padded):
            raise self.section.error(f"a window of {span} is larger than its input, {_shown(self.image)}", "size")
        return tuple((length - span) // stride + 1 for length, stride in zip(padded, self.strides(), strict=True))


def as_image(shape: Shape) -> Shape:
    return (*shape, 1, 1)[:3]


def _shown(shape: Shape) -> str:
    return " x ".join(map(str, shape))


def _require_sane(section: Section, what: str, shape: Shape) -> None:
    if prod(shape) > MOST_VALUES:
        raise section.error(
            f"asks for {what} of {_shown(shape)} values, which is too large: the limit is {MOST_VALUES}"
        )


def _floats(inputs: int, outputs: int, batch_norm: bool) -> int:
    return outputs * (inputs + 1 + 3 * batch_norm)


def _convolutional(context: SectionScope) -> LayerSpec:
    section, channels = context.section, context.image[0]
    section.refuse({"binary": 0, "xnor": 0, "antialiasing": 0, "coordconv": 0, "flipped": 0, "share_index": ""})
    filters, size, groups = (section.integer(key, 1) for key in ("filters", "size", "groups"))
    if channels % groups or filters % groups:
        raise section.error(f"it must divide both the {channels} channels and the {filters} filters", "groups")
    dilation = section.integer("dilation", 1) if size > 1 else 1
    padding = (size // 2 if section.flag("pad") else section.integer("padding", 0, least=0)) * dilation
    norm = section.flag("batch_normalize") or section.flag("cbn")
    window = {"kernel_size": size, "stride": context.strides(), "padding": padding, "dilation": dilation}
    return LayerSpec(
        partial(layers.Convolutional, channels, filters, norm, context.activation("logistic"), groups=groups, **window),
        (filters, *context.positions((size - 1) * dilation + 1, 2 * padding)),
        _floats(channels // groups * size**2, filters, norm),
    )


def _connected(context: SectionScope) -> LayerSpec:
    outputs, norm = context.section.integer("output", 1), context.section.flag("batch_normalize")
    features = context.shape if prod(context.shape[1:]) > 1 else context.shape[:1]
    make = partial(layers.Connected, features, outputs, norm, context.activation("logistic"))
    return LayerSpec(make, (outputs,), _floats(prod(features), outputs, norm), takes=len(features))


def _pool(context: SectionScope, layer: Callable[..., nn.Module]) -> LayerSpec:
    section = context.section
    size = section.integer("size", section.integer("stride", 1))
    total = section.integer("padding", size - 1, least=0)
    ends = total // 2, total - total // 2
    if ends[1] >= size:
        raise section.error(f"a window of {size} would hold nothing but padding", "padding")
    shape = (context.image[0], *context.positions(size, total))
    return LayerSpec(partial(layer, size, context.strides(), (ends, ends)), shape)


def _maxpool(context: SectionScope) -> LayerSpec:
    context.section.refuse({"maxpool_depth": 0, "maxpool_zero_nonmax": 0, "antialiasing": 0})
    return _pool(context, nn.MaxPool2d)


def _softmax(context: SectionScope) -> LayerSpec:
    section, values = context.section, prod(context.shape)
    section.refuse({"tree": "", "spatial": 0})
    groups, temperature = section.integer("groups", 1), section.number("temperature", 1)
    if values % groups:
        raise section.error(f"it must divide the {values} inputs", "groups")
    if temperature <= 0:
        raise section.error("it must be above 0", "temperature")
    return LayerSpec(partial(layers.GroupedSoftmax, groups, temperature), (values,), takes=None)


def _dropout(context: SectionScope) -> LayerSpec:
    probability = context.section.number("probability", 0.5 if context.fork == "pjreddie" else 0.2, least=0)
    if probability > 1:
        raise context.section.error("it must be at most 1", "probability")
    return LayerSpec(partial(nn.Dropout, probability), context.shape, takes=None)


def _route(context: SectionScope) -> LayerSpec:
    section, sources = context.section, context.sources("layers")
    groups, group_id = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    images = [context.image_of(source) for source in sources]
    shown = " and ".join(map(_shown, images))
    if len({image[1:] for image in images}) > 1:
        raise section.error(f"{shown} differ in height or width, so they cannot be joined", "layers")
    if any(image[0] % groups for image in images):
        raise section.error(f"it must divide the channels of {shown}", "groups")
    if group_id >= groups:
        raise section.error(f"it must be less than groups={groups}", "group_id")
    channels = sum(image[0] for image in images) // groups
    return LayerSpec(partial(layers.Route, groups, group_id), (channels, *images[0][1:]), sources=sources)


def _shortcut(context: SectionScope) -> LayerSpec:
    section, sources, image = context.section, context.sources("from"), context.image
    section.refuse({"weights_type": "none"})
    for other in map(context.image_of, sources):
        if not other[1] // image[1] == other[2] // image[2] > 0:
            problem = f"{_shown(other)} is not as large as {_shown(image)}, nor a multiple of it"
            raise section.error(f"{problem}, so they cannot be added", "from")
    make = partial(layers.Shortcut, section.number("alpha", 1), section.number("beta", 1), context.activation("linear"))
    return LayerSpec(make, image, sources=(len(context.earlier) - 1, *sources))


def _scale(context: SectionScope) -> LayerSpec:
    section, sources = context.section, context.sources("from")
    if len(sources) > 1:
        raise section.error("it takes one layer", "from")
    image = factors = context.image_of(sources[0])
    if section.kind == "scale_channels":
        factors = (1, *image[1:]) if section.flag("scale_wh") else (image[0], 1, 1)
    if context.image != factors:
        problem = f"the layer before must give {_shown(factors)} factors for it, not {_shown(context.image)}"
        raise section.error(problem, "from")
    return LayerSpec(
        partial(layers.Scale, context.activation("linear")), image, sources=(len(context.earlier) - 1, *sources)
    )


def _upsample(context: SectionScope) -> LayerSpec:
    stride, (channels, height, width) = context.section.integer("stride", 2), context.image
    make = partial(layers.ScaledUpsample, stride, context.section.number("scale", 1))
    return LayerSpec(make, (channels, height * stride, width * stride))


def _reorg(context: SectionScope) -> LayerSpec:
    section, (channels, height, width) = context.section, context.image
    section.refuse({"reverse": 0, "flatten": 0, "extra": 0})
    stride, scrambled = section.integer("stride", 1), section.kind == "reorg"
    if height % stride or width % stride or (scrambled and channels % stride**2):
        needs = "height and width, and its square the channels," if scrambled else "height and width"
        raise section.error(f"it must divide the {needs} of {_shown(context.image)}", "stride")
    return LayerSpec(
        partial(layers.Reorg, stride, scrambled), (channels * stride**2, height // stride, width // stride)
    )


def _crop(context: SectionScope) -> LayerSpec:
    section, (channels, *image) = context.section, context.image
    height, width = section.integer("crop_height", 1), section.integer("crop_width", 1)
    if height > image[0] or width > image[1]:
        raise section.error(f"of {height} x {width} is larger than its input, {_shown(context.image)}")
    return LayerSpec(partial(layers.Crop, height, width, not section.flag("noadjust")), (channels, height, width))


def _anchors(
    context: SectionScope, mask: Sequence[int], entries: int = heads.Head.entries
) -> tuple[heads.Anchors, int]:
    """The anchors in `mask`, and the number of classes."""
    section, channels = context.section, context.image[0]
    classes, sizes = section.integer("classes", 20), section.numbers("anchors")
    if channels != len(mask) * (entries + classes):
        needed = f"{len(mask)} anchors x ({entries} + {classes} classes) = {len(mask) * (entries + classes)} channels"
        raise section.error(f"needs {needed}, but the layer before gives {channels}. Change its filters=")
    if len(mask) > _MOST_ANCHORS:
        raise section.error(f"has {len(mask)} anchors, and the limit is {_MOST_ANCHORS}")
    if sizes and len(sizes) < 2 * (max(mask) + 1):
        raise section.error(f"{len(sizes)} numbers have no width and height for anchor {max(mask)}", "anchors")
    return [(sizes[2 * index], sizes[2 * index + 1]) if sizes else (0.5, 0.5) for index in mask], classes


def _yolo(context: SectionScope) -> LayerSpec:
    section, total = context.section, context.section.integer("num", 1)
    if not all(0 <= index < total for index in section.integers("mask")):
        raise section.error(f"with num={total}, the anchors are numbered from 0 to {total - 1}", "mask")
    head = heads.Yolo if section.kind == "yolo" else heads.GaussianYolo
    anchors, classes = _anchors(context, section.integers("mask") or range(total), head.entries)
    powers = {
        "default": None,
        "cornersnms": None,
        "greedynms": 0.6,
        "diounms": section.number("beta_nms", 0.6, least=0),
    }
    power = powers[section.choice("nms_kind", "default", powers)]
    scale = section.number("scale_x_y", 1)
    if head is heads.Yolo:
        return LayerSpec(partial(heads.Yolo, anchors, classes, scale, section.flag("new_coords"), power), context.image)
    corner = _CORNERS[section.choice("yolo_point", "center", _CORNERS)]
    return LayerSpec(partial(heads.GaussianYolo, anchors, classes, scale, corner, power), context.image)


def _region(context: SectionScope) -> LayerSpec:
    section = context.section
    section.refuse({"coords": 4, "tree": "", "background": 0})
    anchors, classes = _anchors(context, range(section.integer("num", 1)))
    return LayerSpec(partial(heads.Region, anchors, classes, section.flag("softmax")), context.image)


def _gated(context: SectionScope) -> LayerSpec:
    section, fork, inputs = context.section, context.fork, prod(context.shape)
    outputs, norm = section.integer("output", 1), section.flag("batch_normalize")
    per_gate = _floats(inputs, outputs, norm) + _floats(outputs, outputs, norm)
    if section.kind == "lstm":
        return LayerSpec(partial(recurrent.LSTMLayer, inputs, outputs, norm, fork), (outputs,), 4 * per_gate, takes=1)
    tanh = fork == "pjreddie" and section.flag("tanh")
    return LayerSpec(partial(recurrent.GRULayer, inputs, outputs, norm, tanh, fork), (outputs,), 3 * per_gate, takes=1)


def _rnn(context: SectionScope) -> LayerSpec:
    section, inputs, activation = context.section, prod(context.shape), context.activation("logistic")
    outputs, norm = section.integer("output", 1), section.flag("batch_normalize")
    hidden, of_state = outputs, activation
    if context.fork == "alexeyab":
        hidden = section.integer("hidden", 1)
        of_state = {1: "logistic", 2: "loggy"}.get(section.integer("logistic", 0, -inf), activation)
    make = partial(recurrent.RNNLayer, inputs, hidden, outputs, norm, (activation, of_state), section.flag("shortcut"))
    floats = sum(_floats(*sides, norm) for sides in ((inputs, hidden), (hidden, hidden), (hidden, outputs)))
    return LayerSpec(make, (outputs,), floats, takes=1)


_PLANNERS: dict[str, Callable[[SectionScope], LayerSpec]] = {
    "activation": lambda context: LayerSpec(
        partial(NamedActivation, context.activation("linear")), context.shape, takes=None
    ),
    "avgpool": lambda context: LayerSpec(partial(nn.AdaptiveAvgPool2d, 1), (context.image[0], 1, 1)),
    "connected": _connected,
    "convolutional": _convolutional,
    "cost": lambda context: LayerSpec(nn.Identity, context.shape, takes=None),
    "crop": _crop,
    "dropout": _dropout,
    "Gaussian_yolo": _yolo,
    "gru": _gated,
    "local_avgpool": lambda context: _pool(context, partial(nn.AvgPool2d, count_include_pad=False)),
    "lstm": _gated,
    "maxpool": _maxpool,
    "region": _region,
    "reorg": _reorg,
    "reorg3d": _reorg,
    "rnn": _rnn,
    "route": _route,
    "sam": _scale,
    "scale_channels": _scale,
    "shortcut": _shortcut,
    "softmax": _softmax,
    "upsample": _upsample,
    "yolo": _yolo,
}


def input_shape(net: Section) -> Shape:
    image = tuple(net.integer(key, 0, least=0) for key in ("channels", "height", "width"))
    shape = image if all(image) else (net.integer("inputs", 0, least=0),)
    if not all(shape):
        raise net.error("needs width, height and channels, or else inputs, above 0")
    _require_sane(net, "an input", shape)
    return shape


def plan_layers(sections: Sequence[Section], fork: str) -> list[LayerSpec]:
    plans: list[LayerSpec] = []
    shape, floats = input_shape(sections[0]), 0
    for section in sections[1:]:
        if section.kind not in _PLANNERS:
            raise section.error(f"is not a supported layer. Those are {', '.join(_PLANNERS)}")
        section.refuse({"dontload": 0, "dontloadscales": 0, "dontsave": 0, "numload": 0})
        plan = _PLANNERS[section.kind](SectionScope(section, fork, plans, shape))
        shape, floats = plan.shape, floats + plan.floats
        _require_sane(section, "an output", shape)
        _require_sane(section, "weights, with those before it,", (floats,))
        plans.append(plan._replace(sources=plan.sources or (len(plans) - 1,)))
    return plans


def fork_of(sections: Sequence[Section]) -> str:
    """For a cfg without weights: the original, unless the cfg has something that only AlexeyAB's fork reads."""
    keys = ("letter_box", "mosaic", "dilation", "group_id", "scale_x_y", "new_coords", "nms_kind", "logistic")
    for section in sections:
        hidden_apart = "hidden" in section and section.text("hidden", "") != section.text("output", "1")
        if hidden_apart or section.kind == "Gaussian_yolo" or any(key in section for key in keys):
            return "alexeyab"
    return "pjreddie"
