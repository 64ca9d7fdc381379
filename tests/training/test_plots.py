import numpy as np
import pytest
from PIL import Image

import corundum as cr
from corundum import nn
from corundum.training import plots
from runs import X, Y

pytest.importorskip("matplotlib")


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def test_a_run_draws_what_it_has(tmp_path):
    cr.fit(nn.Linear(6, 3), (X, Y), validation=0.2, epochs=2, out=tmp_path, progress=False)
    both, _ = pixels(tmp_path / "curves.png"), pixels(tmp_path / "confusion.png")
    cr.fit(nn.Linear(6, 1), (X, X[:, 0]), epochs=1, out=tmp_path, overwrite=True, progress=False)
    assert pixels(tmp_path / "curves.png").shape[1] < 0.7 * both.shape[1]
    assert not (tmp_path / "confusion.png").exists()


@pytest.mark.filterwarnings("error")
def test_odd_names_are_drawn_whole_and_the_true_class_is_the_row(tmp_path):
    names = [r"$\broken$", "猫\n" + "long" * 40]
    metrics = {"accuracy": 0.5, "classes": [{"name": name} for name in names], "confusion": [[5, 0], [5, 0]]}
    plots.draw_confusion(tmp_path / "c.png", metrics)
    image = pixels(tmp_path / "c.png")
    assert (image[[0, -1]] == 255).all()
    assert (image[:, [0, -1]] == 255).all()
    darkest = (image == (8, 48, 107)).all(axis=2)
    assert darkest.sum(axis=0).max() > 1.5 * darkest.sum(axis=1).max()
