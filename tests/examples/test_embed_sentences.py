"""The example on a file that only looks words up."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import proto

tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("huggingface_hub")

main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "embed_sentences.py"))["main"]


def test_it_ranks_sentences_and_leaves_the_padding_out(tmp_path, capsys):
    text = "(int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, 3] y) { y = Gather (table, input_ids) }"
    (tmp_path / "onnx").mkdir()
    onnx.save(proto(text, table=np.eye(3, dtype=np.float32)), tmp_path / "onnx" / "model.onnx")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "bread": 1, "train": 2}, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    main(["bread", "train", "bread train", "--model", str(tmp_path)])
    assert capsys.readouterr().out == " 1.000  bread\n 0.707  bread train\n 0.000  train\n"
