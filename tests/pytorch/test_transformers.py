"""Both ways in, on tiny configurations of transformers' families. Nothing is downloaded."""

import numpy as np
import pytest

import corundum as cr

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXT = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BLOCK = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PAIR = {"d_model": 16} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
}
GROUPED = TEXT | BLOCK | {"num_key_value_heads": 1}


def text(batch, length):
    mask = torch.arange(length) < length - torch.arange(batch)[:, None] % length
    return {"input_ids": torch.randint(3, 50, (batch, length)) * mask, "attention_mask": mask.long()}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(3, 50, (batch, length + 1))}


def speech(batch, length):
    return {"input_features": torch.randn(batch, 4, 16), "decoder_input_ids": torch.randint(3, 50, (batch, length))}


def image(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 16, 16)}


def any_image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 3 * length + 8, 16)}


FAMILIES = {
    "bert": ("SequenceClassification", text, TEXT | BLOCK),
    "roberta": ("MaskedLM", text, TEXT | BLOCK),
    "distilbert": ("TokenClassification", text, TEXT | {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}),
    "gpt2": ("CausalLM", text, TEXT | {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_inner": 16}),
    "llama": ("CausalLM", text, GROUPED),
    "t5": ("Seq2SeqLM", translation, TEXT | {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}),
    "bart": ("Seq2SeqLM", translation, TEXT | PAIR),
    "whisper": (
        "SpeechSeq2Seq",
        speech,
        TEXT | PAIR | {"num_mel_bins": 4, "max_source_positions": 8, "decoder_start_token_id": 1},
    ),
    "vit": ("ImageClassification", image, BLOCK | {"image_size": 16, "patch_size": 8}),
    "swin": (
        "ImageClassification",
        image,
        {"image_size": 16, "patch_size": 4, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 2},
    ),
    "resnet": ("ImageClassification", any_image, {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}),
    "convnext": ("ImageClassification", any_image, {"num_stages": 1, "hidden_sizes": [16], "depths": [1]}),
}


def build(family):
    head, draw, settings = FAMILIES[family]
    model = getattr(transformers, f"AutoModelFor{head}").from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    with torch.no_grad():
        for parameter in model.parameters():  # Their own first values are so small that errors would hide.
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.eval(), draw


def same(ours, theirs):
    expected = theirs.detach().numpy()
    np.testing.assert_allclose(ours.detach().numpy(), expected, atol=1e-4 * max(abs(expected).max(), 0.1), strict=True)


def gradients(model, result):
    model.zero_grad()
    (result.logits**2).mean().backward()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def same_gradients(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        same(ours[name], theirs[name])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_back_end(family):
    model, draw = build(family)
    inputs = draw(3, 6)
    ours, theirs = torch.compile(model, backend=cr.pytorch.backend)(**inputs), model(**inputs)
    assert "Differentiable" in ours.logits.grad_fn.name()
    same(ours.logits, theirs.logits)
    if family in ("bert", "llama", "resnet"):  # Each backward pass takes seconds to compile.
        same_gradients(gradients(model, ours), gradients(model, theirs))


@pytest.mark.parametrize("family", FAMILIES)
def test_from_torch(family, tmp_path):
    model, draw = build(family)
    imported = cr.from_torch(model, (), draw(1, 4))
    if saved := family in ("bert", "gpt2", "resnet"):  # A file has no PyTorch code to go back to.
        imported.save(tmp_path / "model.safetensors")
        imported = cr.load_model(tmp_path / "model.safetensors")
    assert list(imported.state_dict()) == list(model.state_dict())
    for inputs in [draw(2, 1)] * saved + [draw(3, 6)]:
        ours, theirs = imported(**inputs), model(**inputs)
        assert (type(ours).__name__, list(ours), ours.loss) == (type(theirs).__name__, list(theirs), None)
        same(ours[0], theirs.logits)
    same_gradients(gradients(imported, ours), gradients(model, theirs))
    assert imported.train()(**inputs).logits.shape == theirs.logits.shape


def test_a_compiled_step_with_labels_is_traced_once_for_all_lengths():
    model, _ = build("bert")
    labels = torch.tensor([0, 1, 1])
    imported = cr.from_torch(model, (), text(3, 4) | {"labels": labels})
    run = cr.compile(imported, dynamic_axes={"input_ids": {1: "length"}, "attention_mask": {1: "length"}})
    with cr.no_grad():
        for length in (5, 7, 6):
            inputs = text(3, length) | {"labels": labels}
            same(run(**{name: x.numpy() for name, x in inputs.items()}).loss, model(**inputs).loss)
    assert not run.retraces


def test_fit_takes_the_logits_and_onnx_takes_any_batch(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, _ = build("bert")
    ids, mask = (x.numpy() for x in text(3, 6).values())
    imported = cr.from_torch(model, (ids, mask))
    data = cr.data.TensorDataset(ids, mask, np.array([0, 1, 1]))
    history = cr.fit(imported, data, epochs=20, lr=0.01, progress=False).history
    assert history[-1]["loss"] < history[0]["loss"] / 2
    cr.onnx.export(imported, (ids[:1], mask[:1]), tmp_path / "model.onnx", input_names=["ids", "mask"])
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"ids": ids, "mask": mask})
    same(imported(ids, mask).logits, torch.from_numpy(logits))
