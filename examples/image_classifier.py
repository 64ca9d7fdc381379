"""Train a convolutional network on Fashion-MNIST. A port of benchmarks/originals/image_classifier.py."""

import argparse
import time
from pathlib import Path

import numpy as np

import corundum as cr
from corundum import nn, optim
from corundum.data import SAMPLE_FOLDER, DataLoader, Dataset, read_idx


class Clothes(Dataset):
    def __init__(self, folder, split):
        self.images = read_idx(folder / f"{split}-images-idx3-ubyte.gz").reshape(-1, 1, 28, 28)
        self.labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz")

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = cr.asarray(self.images[index]).astype(cr.float32) / 255
        return (image - 0.286) / 0.353, int(self.labels[index])


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Model(nn.Module):
    def __init__(self, dropout=0.2):
        super().__init__()
        self.features = nn.Sequential(
            block(1, 32), nn.MaxPool2d(2), block(32, 64), block(64, 64), nn.MaxPool2d(2), nn.Dropout2d(dropout)
        )
        self.head = nn.Sequential(nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10))

    def forward(self, images):
        x = self.features(images)
        return self.head(x.reshape(x.shape[0], -1))


def load_data(folder=SAMPLE_FOLDER):
    training = DataLoader(Clothes(folder, "train"), batch_size=64, shuffle=True)
    return training, DataLoader(Clothes(folder, "t10k"), batch_size=250)


def train(model, training, test, epochs):
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)

    @cr.compile
    def step(images, labels):
        optimizer.zero_grad()
        loss = criterion(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    predict = cr.compile(model)
    losses = []
    for epoch in range(epochs):
        model.train()
        for images, labels in training:
            losses.append(step(images, labels).item())
        scheduler.step()

        model.eval()
        correct = total = 0
        with cr.no_grad():
            for images, labels in test:
                correct += (predict(images).argmax(axis=1) == labels).sum().item()
                total += len(labels)
        print(f"epoch {epoch + 1:3}  loss {np.mean(losses[-len(training) :]):.4f}  accuracy {correct / total:.1%}")
    return losses


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=SAMPLE_FOLDER, help="a folder with MNIST's four .gz files")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--save", type=Path, help="a file for the trained weights")
    options = parser.parse_args(arguments)

    cr.manual_seed(0)
    model, start = Model(), time.perf_counter()
    train(model, *load_data(options.data), options.epochs)
    print(f"trained in {time.perf_counter() - start:.2f} s")
    if options.save:
        cr.save(model.state_dict(), options.save)


if __name__ == "__main__":
    main()
