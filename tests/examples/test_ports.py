import re
import runpy
from pathlib import Path

import corundum as cr
from corundum.data import SAMPLE_FOLDER, read_idx, read_image
from idx_files import write


def script(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_the_classifier_learns_and_saves_its_weights(tmp_path, capsys):
    for kind, axes in (("images", 3), ("labels", 1)):
        few = read_idx(SAMPLE_FOLDER / f"train-{kind}-idx{axes}-ubyte.gz")[:64]
        for split in ("train", "t10k"):
            write(tmp_path / f"{split}-{kind}-idx{axes}-ubyte.gz", few)
    example = script("image_classifier")
    example["main"]([f"--data={tmp_path}", "--epochs=20", f"--save={tmp_path / 'weights'}"])
    assert float(re.findall(r"accuracy (\S+)%", capsys.readouterr().out)[-1]) > 50
    example["Model"]().load_state_dict(cr.load(tmp_path / "weights"))


def test_the_language_model_learns_a_cycle(tmp_path, capsys):
    (tmp_path / "text").write_text("abcdé" * 50, encoding="utf-8")
    script("language_model")["main"]([f"--text={tmp_path / 'text'}", "--steps=15", "--length=6"])
    assert capsys.readouterr().out.splitlines()[-1] == "abcdé" * 14


def test_the_autoencoder_learns_and_draws(tmp_path, capsys):
    script("autoencoder")["main"](["--epochs=2", f"--picture={tmp_path / 'sheet.png'}"])
    first, second = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert second < 0.9 * first
    assert read_image(tmp_path / "sheet.png", grey=True).shape == (224, 224, 1)


def test_ppo_learns_to_balance(capsys):
    script("ppo")["main"](["--steps=11000"])
    assert float(re.findall(r"return (\S+)", capsys.readouterr().out)[-1]) > 80  # Pushing at random gives about 22.
