"""Embed sentences with a published ONNX file, and rank them by their likeness to the first. It needs no PyTorch.

Needs: huggingface_hub, tokenizers.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import corundum as cr

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I bake bread?",
    "The train to Oslo leaves at nine.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "Interest rates fell again this spring.",
]


def embed(model, tokenizer, sentences):
    """For each sentence, the mean of its tokens' vectors, with a length of one."""
    tokens = tokenizer.encode_batch(sentences)
    columns = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(each, field) for each in tokens]) for name, field in columns.items()}
    with cr.no_grad():
        vectors = model(**{info.name: inputs[info.name] for info in model.inputs})
        total = (vectors * inputs["attention_mask"][..., None]).sum(axis=1)
        return total / cr.linalg.vector_norm(total, axis=1, keepdims=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument(
        "--model", default=MODEL, help="on the Hub, or a folder: with onnx/model.onnx and tokenizer.json"
    )
    args = parser.parse_args(arguments)

    def find(name):
        return Path(args.model, name) if Path(args.model).is_dir() else hf_hub_download(args.model, name)

    model, tokenizer = cr.onnx.load(find("onnx/model.onnx")), Tokenizer.from_file(str(find("tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    embeddings = embed(model, tokenizer, args.sentences)
    for likeness, sentence in sorted(zip((embeddings @ embeddings[0]).tolist(), args.sentences, strict=True))[::-1]:
        print(f"{likeness:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
