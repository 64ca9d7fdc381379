"""Training a classifier or a recurrent network as its cfg says."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from corundum import optim
from corundum.darknet.cfg import Section
from corundum.darknet.network import Network
from corundum.darknet.schedule import read_schedule
from corundum.ir.dtypes import Array, float32
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.jit import compile
from corundum.nn.functional import hardtanh, log_softmax
from corundum.ops import sign, where
from corundum.tensor import Tensor, asarray, enable_grad, no_grad

_MASKED = -1234
"""A target that the cost `masked` leaves out."""


class CostFormula(NamedTuple):
    """Both are functions of the output less the target. Darknet passes back `slope`, not the derivative of `loss`."""

    loss: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


_SQUARES = CostFormula(lambda miss: miss * miss, lambda miss: miss)
_COSTS = {
    "sse": _SQUARES,
    "masked": _SQUARES,
    "smooth": CostFormula(lambda miss: where(abs(miss) < 1, miss * miss, abs(miss) * 2 - 1), hardtanh),
    "L1": CostFormula(abs, sign),
}


class Objective:
    """The `[softmax]`, the `[cost]` or the two with which a network ends."""

    def __init__(self, sections: Sequence[Section]) -> None:
        body = list(sections)
        cost = body.pop() if body[-1].kind == "cost" else None
        softmax = body.pop() if body and body[-1].kind == "softmax" else None
        for section in body:
            if section.kind in ("softmax", "cost", "yolo", "Gaussian_yolo", "region"):
                raise section.error("cannot be trained: the loss must come from a [softmax] or a [cost] at the end")
        self._source = len(body) - 1
        self._entropy = softmax is not None and not softmax.flag("noloss")
        self._groups = softmax.integer("groups", 1) if softmax else 1
        self._temperature = softmax.number("temperature", 1) if softmax else 1
        self._cost = cost.choice("type", "sse", _COSTS) if cost else None
        self._scale = cost.number("scale", 1) if cost else 0
        if cost:
            cost.refuse({"ratio": 0, "thresh": 0, "noobj": 1})
        elif not self._entropy:
            raise sections[-1].error("gives no loss to train with. End the cfg with a [softmax] or a [cost]")

    def backward(self, outputs: Sequence[Tensor], target: Tensor, share: float) -> Tensor:
        """Add `share` of Darknet's gradient to the parameters'. The result is the loss, summed over the samples."""
        source = outputs[self._source]
        with no_grad():
            miss = outputs[-1].reshape(target.shape) - target
            slopes, losses = [], []
            if self._entropy:
                logits = source.reshape((target.shape[0] * self._groups, -1)) / self._temperature
                losses.append(-(log_softmax(logits, 1).reshape(target.shape) * target).sum())
                slopes.append(miss)
            if self._cost:
                miss = where(target == _MASKED, 0, miss) if self._cost == "masked" else miss
                losses.append(_COSTS[self._cost].loss(miss).sum())
                slopes.append(_COSTS[self._cost].slope(miss) * self._scale)
        # Darknet's softmax hands on what it is given, as if it were not there.
        source.backward((sum(slopes[1:], slopes[0]) * share).reshape(source.shape))
        return sum(losses[1:], losses[0]) / len(losses)


def _learn(
    network: Network,
    objective: Objective,
    optimizer: optim.Optimizer,
    x: Tensor,
    target: Tensor,
    share: float,
    last: bool,
) -> Tensor:
    loss = objective.backward(network._activations(x)[1], target, share)
    if last:
        optimizer.step()
    return loss


class Trainer:
    """Updates a network with its cfg's loss, optimizer and schedule, going on from the samples that it has `seen`.

    `batch_size`, `time_steps` and `max_batches` are the cfg's, for the loop that feeds `step`.

    The optimizer reads `momentum` and `decay`, or `adam` with `B1`, `B2` and `eps`. The schedule reads `learning_rate`,
    `burn_in`, `power`, and the `policy` constant, step, steps, exp, sigmoid, poly or sgdr. `subdivisions` divides a
    batch, unless it is of sequences. A layer may have a `learning_rate`, and its `stopbackward` and `dont_update` clear
    `requires_grad`.

    The loss is a final `[softmax]`, with `label_smooth_eps`, or a `[cost]` of type sse, masked, smooth or L1. As in
    Darknet, the gradients of both add up, and batch norm divides by the unbiased variance and moves its running
    statistics by 0.01.

    Unlike in Darknet, batch norm and the recurrent layers have exact gradients, and running variances start at 1. Keys
    such as `hue` and `angle` are ignored, and `[crop]` takes the middle. Training does not clear an `[rnn]`'s state, so
    call `reset_state()` between unrelated sequences.
    """

    def __init__(self, network: Network) -> None:
        net, *sections = network._sections
        self.network, self._objective, self._schedule = network, Objective(sections), read_schedule(net)
        self.batch_size, self.time_steps = net.integer("batch", 1), net.integer("time_steps", 1)
        self.max_batches = net.integer("max_batches", 0, least=0)
        self._subdivisions = net.integer("subdivisions", 1)
        self._smoothing = net.number("label_smooth_eps", 0, least=0)
        self.updates = network.seen // (self.batch_size * self.time_steps)
        self.optimizer = self._optimizer(net, sections)
        self._learn = compile(partial(_learn, network, self._objective, self.optimizer))

    def _optimizer(self, net: Section, sections: Sequence[Section]) -> optim.Optimizer:
        """For the gradient of the mean over the samples. It has a group for each factor on the learning rate."""
        net.refuse({"clip": 0, "adversarial_lr": 0, "contrastive": 0})
        stop = max((index for index, section in enumerate(sections) if section.flag("stopbackward")), default=-1)
        groups: dict[float, list[Tensor]] = {}
        for index, (section, layer) in enumerate(zip(sections, self.network.layers, strict=True)):
            section.refuse(dict.fromkeys(("onlyforward", "train_only_bn", "burnin_update", "dropblock", "clip"), 0))
            if index <= stop or section.flag("dont_update"):
                layer.requires_grad_(False)
            groups.setdefault(section.number("learning_rate", 1, least=0), []).extend(layer.parameters())
        listed = [{"params": parameters, "factor": factor} for factor, parameters in groups.items() if parameters]
        if not listed:
            raise net.error("is followed by no layer that has weights to train")
        decay = net.number("decay", 1e-4, least=0)
        if not net.flag("adam"):
            return optim.DarknetSGD(listed, momentum=net.number("momentum", 0.9, least=0), weight_decay=decay)
        eps = net.number("eps", 1e-7 if self.network.fork == "pjreddie" else 1e-6, least=0)
        betas = net.number("B1", 0.9, least=0), net.number("B2", 0.999, least=0)
        if max(betas) >= 1:
            raise net.error("it must be less than 1", "B1" if betas[0] >= 1 else "B2")
        return optim.Adam(listed, betas=betas, eps=eps / (self.batch_size * self.time_steps), weight_decay=decay)

    def step(self, inputs: Any, targets: Any) -> float:
        """One compiled update, which leaves the network in training mode. The result is the loss per sample.

        `targets` has an integer label for each sample, or floats in the shape of the network's output.
        """
        x = self.network._input(inputs)
        leading = self.network._leading(x)
        target = asarray(self._dense(targets, leading), dtype=x.dtype, device=x.device)
        rate = self._schedule(self.updates + 1)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]
        self.network.train()
        samples, parts = prod(leading), self._parts(leading)
        edges = pairwise(samples * part // parts for part in range(parts + 1))
        pieces = [(x[start:stop], target[start:stop]) for start, stop in edges] if parts > 1 else [(x, target)]
        self.optimizer.zero_grad()
        with enable_grad():  # One subdivision at a time, as their purpose is to save memory.
            losses = [self._learn(*piece, 1 / samples, piece is pieces[-1]) for piece in pieces]
        self.updates += 1
        self.network.seen += samples
        return sum(map(float, losses)) / samples

    def _dense(self, targets: Any, leading: Shape) -> Array:
        """`[samples, outputs]`."""
        given, classes = np.asarray(targets), self.network.classes
        if given.shape == (*leading, classes):
            return given.reshape(-1, classes)
        if given.shape != leading or given.dtype.kind not in "iu":
            wanted = f"integer labels {list(leading)} or floats {[*leading, classes]}"
            raise ShapeError(f"The targets must be {wanted}, not {given.dtype}{list(given.shape)}.")
        if (wrong := given[(given < 0) | (given >= classes)]).size:
            raise IndexError(f"The label {wrong[0]} is not one of this network's classes, 0 to {classes - 1}.")
        dense = np.full((given.size, classes), self._smoothing / max(classes - 1, 1), float32)
        dense[np.arange(given.size), given.ravel()] = 1 - self._smoothing
        return dense

    def _parts(self, leading: Shape) -> int:
        """The cfg's subdivisions, or fewer for a smaller batch. Sequences stay together, as they carry one state."""
        size = max(self.batch_size // self._subdivisions, 1)
        return 1 if len(leading) > 1 else min(self._subdivisions, ceil(leading[0] / size))
