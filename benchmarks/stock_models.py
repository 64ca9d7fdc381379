"""Published models as their libraries build them, and the streams of requests that they serve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

Request = tuple[np.ndarray, ...]
Draw = Callable[[np.random.Generator], Request]


@dataclass(frozen=True)
class Stock:
    """A PyTorch module with one result, and how its requests are drawn. Goals are over the fastest peer."""

    build: Callable[[], Any]
    draw: Draw
    goals: dict[str, float]
    trains: bool = False
    count: int = 12
    frozen: bool = True

    def requests(self, seed: int) -> list[Request]:
        rng = np.random.default_rng(seed)
        return [self.draw(rng) for _ in range(self.count)]


def picking(network: Any, pick: Callable[[Any], Any], names: tuple[str, ...]) -> Any:
    """Give a transformers model positional arguments and one result. Its own code is untouched."""
    import torch

    class Picked(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: Any) -> Any:
            return pick(self.network(**dict(zip(names, inputs, strict=True))))

    for module in network.modules():  # Dropout would keep the contenders' losses apart.
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return Picked()


def encoder(name: str) -> Any:
    from transformers import AutoModel

    return picking(
        AutoModel.from_pretrained(name), lambda y: y.last_hidden_state[:, 0], ("input_ids", "attention_mask")
    )


def text_classifier(name: str) -> Any:
    from transformers import AutoModelForSequenceClassification

    network = AutoModelForSequenceClassification.from_pretrained(name, num_labels=10)
    return picking(network, lambda y: y.logits, ("input_ids", "attention_mask"))


def whisper_encoder(name: str) -> Any:
    from transformers import WhisperModel

    return picking(WhisperModel.from_pretrained(name).encoder, lambda y: y.last_hidden_state, ("input_features",))


def trained_image_model(name: str) -> Any:
    from transformers import AutoModelForImageClassification

    return picking(AutoModelForImageClassification.from_pretrained(name), lambda y: y.logits, ("pixel_values",))


def image_model(family: str, size: int = 224, **options: Any) -> Any:
    """With PyTorch's own random weights, and batch-norm statistics that keep activations away from zero."""
    import torch
    from transformers import AutoConfig, AutoModelForImageClassification

    config = AutoConfig.for_model(family, image_size=size, num_labels=10, **options)
    network = picking(AutoModelForImageClassification.from_config(config), lambda y: y.logits, ("pixel_values",))
    if family == "efficientnet":  # Its own spelling of this, a window of 1,280 pixels, trips two of the peers.
        network.network.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.Conv2d):
            module.reset_parameters()
            module.momentum = 0.3
    with torch.no_grad():
        for _ in range(20 if any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()) else 0):
            network(torch.randn(2, 3, size, size))
    return network


@cache
def prose(tokenizer: str) -> np.ndarray:
    """Token ids of real English: the help texts that come with Python."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    cutter = Tokenizer.from_str(Path(hf_hub_download(tokenizer, "tokenizer.json")).read_text())
    cutter.no_truncation()
    cutter.no_padding()
    return np.array(cutter.encode(" ".join(topics[key] for key in sorted(topics)[:8])).ids)


def text(tokenizer: str, batch: int, shortest: int, longest: int, rng: np.random.Generator) -> Request:
    """A batch padded to its longest row, so nearly every request has another shape."""
    ids, length = prose(tokenizer), int(rng.integers(shortest, longest + 1))
    rows = np.stack([ids[start : start + length] for start in rng.integers(1, len(ids) - longest, batch)])
    rows[:, 0] = ids[0]
    lengths = np.append(length, rng.integers(length // 2, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return rows * mask, mask


def noise(shape: tuple[int, ...], rng: np.random.Generator) -> Request:
    return (rng.standard_normal(shape, np.float32),)


def photo(size: int, rng: np.random.Generator) -> Request:
    """A crop of one of scikit-learn's two sample photographs, normalised as ImageNet's are."""
    from sklearn.datasets import load_sample_images

    picture = load_sample_images().images[rng.integers(2)]
    top, left = (rng.integers(side - size) for side in picture.shape[:2])
    crop = (picture[top : top + size, left : left + size] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return (np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32),)


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE = partial(noise, (1, 3, 224, 224))
B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
SMALL_VIT = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
SERVING = {"corundum-backend": 1.0, "corundum-import": 1.2, "corundum-onnx": 1.2}
LOW_PRECISION = {**SERVING, "corundum-int8": 1.1}

STOCK = {
    "minilm-query": Stock(partial(encoder, MINILM), partial(text, MINILM, 1, 6, 48), LOW_PRECISION, count=24),
    "minilm-batch": Stock(partial(encoder, MINILM), partial(text, MINILM, 16, 32, 128), LOW_PRECISION, count=4),
    "resnet50-photo": Stock(
        partial(trained_image_model, "microsoft/resnet-50"), partial(photo, 224), LOW_PRECISION, count=8
    ),
    "efficientnet-infer": Stock(partial(image_model, "efficientnet", **B0), IMAGE, SERVING, count=4),
    "convnext-infer": Stock(partial(image_model, "convnext", layer_scale_init_value=0.5), IMAGE, SERVING, count=4),
    "vit-infer": Stock(partial(image_model, "vit", **SMALL_VIT), IMAGE, SERVING, count=4),
    "whisper-encode": Stock(
        partial(whisper_encoder, "openai/whisper-tiny"), partial(noise, (1, 80, 3000)), SERVING, count=2
    ),
    "minilm-tune": Stock(
        partial(text_classifier, MINILM),
        partial(text, MINILM, 16, 16, 64),
        {"corundum-backend": 1.1, "corundum-import": 1.45},
        trains=True,
        count=4,
    ),
    "efficientnet-tune": Stock(
        partial(image_model, "efficientnet", size=96, **B0),
        partial(noise, (16, 3, 96, 96)),
        {"corundum-backend": 1.5, "corundum-import": 2.0},
        trains=True,
        count=4,
    ),
}
