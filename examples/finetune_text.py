"""Fine-tune a Hugging Face encoder to classify texts of varying lengths. The model's own code is unchanged.

Needs: torch, transformers. Without --data, it learns which of Python's modules a docstring comes from.
"""

import argparse
import csv
import importlib
import inspect
import random
import time
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import corundum as cr

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def docstrings():
    """Pairs of a text and its label."""
    pairs = set()
    for name in ("decimal", "logging", "os", "threading", "tarfile"):
        members = [member for _, member in inspect.getmembers(importlib.import_module(name), callable)]
        members += [each for kind in members if inspect.isclass(kind) for each in vars(kind).values() if callable(each)]
        pairs |= {(" ".join(each.__doc__.split()), name) for each in members if isinstance(each.__doc__, str)}
    texts = [text for text, _ in pairs]
    return sorted(pair for pair in pairs if texts.count(pair[0]) == 1)


def table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def batches(pairs, tokenizer, classes, size):
    """Each is padded to its own longest text, so nearly every one has another shape."""
    for start in range(0, len(pairs), size):
        texts, labels = zip(*pairs[start : start + size], strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=64, return_tensors="pt")
        yield {**tokens, "labels": torch.tensor([classes.index(label) for label in labels])}


class Backend:
    """Plain PyTorch, but for one line."""

    def __init__(self, model, _, lr):
        self.model = torch.compile(model, backend="corundum", dynamic=True)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)

    def train(self, batch):
        self.optimizer.zero_grad()
        loss = self.model.train()(**batch).loss
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def predict(self, batch):
        with torch.no_grad():
            return self.model.eval()(**batch).logits.numpy()

    def finish(self):
        pass


class Imported:
    """The model as a corundum module, whose whole step is one blueprint."""

    def __init__(self, model, example, lr):
        self.original, self.model = model, cr.from_torch(model, (), example)
        self.optimizer = cr.optim.AdamW(self.model.parameters(), lr)

    @cr.compile
    def step(self, batch):
        self.optimizer.zero_grad()
        loss = self.model(**batch).loss
        loss.backward()
        self.optimizer.step()
        return loss

    @cr.compile
    def logits(self, batch):
        with cr.no_grad():
            return self.model(**batch).logits

    def train(self, batch):
        self.model.train()
        return self.step({name: x.numpy() for name, x in batch.items()}).item()

    def predict(self, batch):
        self.model.eval()
        return self.logits({name: x.numpy() for name, x in batch.items()}).numpy()

    def finish(self):
        self.original.load_state_dict({key: torch.from_dlpack(x) for key, x in self.model.state_dict().items()})


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--data", type=Path, help="a CSV file with the columns text and label")
    parser.add_argument("--way", choices=("import", "backend"), default="import")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--out", type=Path, help="a folder for the result, which transformers opens")
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    cr.manual_seed(0)
    pairs, chance = table(args.data) if args.data else docstrings(), random.Random(0)
    chance.shuffle(pairs)
    classes, held_out, training = (
        sorted({label for _, label in pairs}),
        pairs[: len(pairs) // 5],
        pairs[len(pairs) // 5 :],
    )
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(args.model, id2label=dict(enumerate(classes)))
    example = next(batches(training, tokenizer, classes, args.batch_size))
    tuner = (Imported if args.way == "import" else Backend)(model, example, args.lr)

    for epoch in range(1, args.epochs + 1):
        chance.shuffle(training)
        start = time.perf_counter()
        losses = [tuner.train(batch) for batch in batches(training, tokenizer, classes, args.batch_size)]
        seconds, right = time.perf_counter() - start, 0
        for batch in batches(held_out, tokenizer, classes, args.batch_size):
            right += (tuner.predict(batch).argmax(1) == batch["labels"].numpy()).sum()
        mean = sum(losses) / len(losses)
        print(f"epoch {epoch}: loss {mean:.3f}, held-out accuracy {right / len(held_out):.1%}, {seconds:.1f} s")
    tuner.finish()
    if args.out:
        model.save_pretrained(args.out)
        tokenizer.save_pretrained(args.out)


if __name__ == "__main__":
    main()
