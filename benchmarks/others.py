"""The same race on networks that the kernels were not written for: plain, grouped, transposed, and of odd sizes."""

import sys
from typing import Any

from race import main
from workloads import Workload, blocks, classifier, conv_bn


def vgg(nn: Any) -> Any:
    layers, cin = [], 3
    for cout in (48, 96, 192):
        first, second = nn.Conv2d(cin, cout, 3, padding=1), nn.Conv2d(cout, cout, 3, padding=1)
        layers += [first, nn.ReLU(), second, nn.ReLU(), nn.MaxPool2d(2)]
        cin = cout
    return classifier(nn, layers, cin, 10)


def grouped(nn: Any) -> Any:
    residual, layers, cin = blocks(nn).Residual, [*conv_bn(nn, 3, 64, 3, 2), nn.ReLU()], 64
    for width, groups, stride in ((64, 16, 1), (128, 16, 2), (128, 8, 1), (256, 8, 2), (240, 20, 1)):
        middle = [*conv_bn(nn, width, width, 3, stride, groups), nn.ReLU()]
        body = nn.Sequential(*conv_bn(nn, cin, width, 1), nn.ReLU(), *middle, *conv_bn(nn, width, 2 * width, 1))
        layers += [residual(body, nn.Sequential(*conv_bn(nn, cin, 2 * width, 1, stride))), nn.ReLU()]
        cin = 2 * width
    return classifier(nn, layers, cin, 10)


def hourglass(nn: Any) -> Any:
    layers = [*conv_bn(nn, 3, 32, 3, 2), nn.ReLU(), *conv_bn(nn, 32, 64, 3, 2), nn.ReLU()]
    layers += [nn.Conv2d(64, 128, 3, padding=2, dilation=2), nn.ReLU()]
    layers += [nn.ConvTranspose2d(128, 64, 4, stride=2, padding=1), nn.BatchNorm2d(64), nn.ReLU()]
    layers += [nn.ConvTranspose2d(64, 32, 2, stride=2), nn.ReLU(), nn.Conv2d(32, 12, 3, padding=1)]
    return classifier(nn, layers, 12, 10)


def odd(nn: Any) -> Any:
    layers = [*conv_bn(nn, 3, 19, 5), nn.ReLU(), *conv_bn(nn, 19, 37, 3), nn.ReLU(), nn.MaxPool2d(3, stride=2)]
    layers += [*conv_bn(nn, 37, 75, 3), nn.ReLU(), *conv_bn(nn, 75, 75, 5, 2, 75), nn.ReLU()]
    layers += [*conv_bn(nn, 75, 101, 1), nn.ReLU(), *conv_bn(nn, 101, 150, 3), nn.ReLU()]
    return classifier(nn, layers, 150, 10)


WORKLOADS = {}
for build, batch, side, large in (
    (vgg, 32, 32, 128),
    (grouped, 16, 64, 160),
    (hourglass, 16, 64, 192),
    (odd, 21, 45, 131),
):
    WORKLOADS[f"{build.__name__}-train"] = Workload(build, (batch, 3, side, side), 1.5, "sgd")
    WORKLOADS[f"{build.__name__}-infer"] = Workload(build, (1, 3, large, large), 1.1)

if __name__ == "__main__":
    sys.exit(main(WORKLOADS))
