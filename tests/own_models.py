"""Models and mixers as a user would write them."""

import torch
from torch import nn

import folscope


class Recurrent(nn.Module):
    def __init__(self, config, **options):
        super().__init__()
        self.embed = nn.Embedding(config.vocabulary, config.width)
        self.lstm = nn.LSTM(config.width, config.width, config.layers, **{"batch_first": True} | options)
        self.head = nn.Linear(config.width * (1 + self.lstm.bidirectional), config.vocabulary)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])


def lstm(config):
    return Recurrent(config)


class RunningMean(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.value = nn.Linear(config.width, config.width)
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.hook_mean = folscope.HookPoint()

    def forward(self, x):
        return self.scale * self.hook_mean(self.value(x).cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None])


def running_mean(config):
    return RunningMean(config)
