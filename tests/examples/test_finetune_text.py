"""The example on a tiny random encoder, which must learn which of two words a text has."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune_text.py"))
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "so", "good", "bad"]


def test_the_built_in_texts_have_several_classes_and_lengths():
    texts, labels = zip(*example["docstrings"](), strict=True)
    assert len(set(labels)) == 5
    assert len({len(text.split()) for text in texts}) > 20


@pytest.mark.parametrize("way", ["import", "backend"])
def test_it_learns_and_transformers_opens_the_result(way, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.2, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(tmp_path)
    rows = [f"{'so ' * (2 + i % 4)}{word},{word}" for i in range(20) for word in ("good", "bad")]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]))
    options = {"model": tmp_path, "data": tmp_path / "data.csv", "out": tmp_path / "out", "way": way}
    example["main"](
        [f"--{name}={value}" for name, value in (options | {"batch-size": 4, "lr": 0.01, "epochs": 6}).items()]
    )
    classify = transformers.pipeline("text-classification", str(tmp_path / "out"))
    assert [each["label"] for each in classify(["so so good", "so so so bad"])] == ["good", "bad"]
