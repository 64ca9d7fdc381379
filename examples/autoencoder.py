"""Train a variational autoencoder on Fashion-MNIST. A port of benchmarks/originals/autoencoder.py."""

import argparse
import time
from pathlib import Path

import numpy as np

import corundum as cr
from corundum import nn, optim
from corundum.data import SAMPLE_FOLDER, DataLoader, TensorDataset, read_idx
from corundum.nn import functional as F

HIDDEN, LATENT = 400, 20


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT))
        self.decoder = nn.Sequential(
            nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 784), nn.Sigmoid(), nn.Unflatten(1, (28, 28))
        )

    def forward(self, images):
        encoded = self.encoder(images)
        mean, log_variance = encoded[:, :LATENT], encoded[:, LATENT:]
        code = mean + cr.random.normal(size=mean.shape) * cr.exp(0.5 * log_variance)
        return self.decoder(code), mean, log_variance


def negative_bound(images, rebuilt, mean, log_variance):
    divergence = -0.5 * cr.sum(1 + log_variance - mean**2 - cr.exp(log_variance))
    return (F.binary_cross_entropy(rebuilt, images, reduction="sum") + divergence) / images.shape[0]


def load_data(folder=SAMPLE_FOLDER):
    pixels = read_idx(folder / "train-images-idx3-ubyte.gz")
    return DataLoader(TensorDataset(cr.asarray(pixels).astype(cr.float32) / 255), batch_size=128, shuffle=True)


def train(model, training, epochs):
    optimizer = optim.Adam(model.parameters(), lr=1e-3)

    @cr.compile
    def step(images):
        optimizer.zero_grad()
        loss = negative_bound(images, *model(images))
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for epoch in range(epochs):
        for (images,) in training:
            losses.append(step(images).item())
        print(f"epoch {epoch + 1:3}  loss {np.mean(losses[-len(training) :]):.2f}")
    return losses


@cr.no_grad()
def draw(model, path):
    images = model.decoder(cr.random.normal(size=(64, LATENT)))
    sheet = images.reshape(8, 8, 28, 28).transpose(0, 2, 1, 3).reshape(224, 224)
    cr.data.write_image(path, (sheet * 255).astype(cr.uint8).numpy())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE_FOLDER, help="a folder with MNIST's four .gz files")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--picture", type=Path, help="a file for a sheet of invented clothes")
    options = parser.parse_args(arguments)

    cr.manual_seed(0)
    model, start = Model(), time.perf_counter()
    train(model, load_data(options.data), options.epochs)
    print(f"trained in {time.perf_counter() - start:.2f} s")
    if options.picture:
        draw(model, options.picture)


if __name__ == "__main__":
    main()
