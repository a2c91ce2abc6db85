"""The models that people bring, in small."""

import torch
from torch import nn


def encoder():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval(), (
        torch.randn(2, 6, 32),
    )


def convnet():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    layers = [nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 16, 3, stride=2), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    layers += [nn.Flatten(), nn.Linear(16, 10), nn.LogSoftmax(1)]
    return nn.Sequential(*layers).eval(), (torch.randn(2, 3, 16, 16),)
