"""The baseline: an eager GPT-2 with fused attention, full logits and AdamW, as nanoGPT runs it."""

import statistics
import time

import torch
from torch import nn
from torch.nn import functional as F


class Layer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2))
        sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        self.maps = nn.ModuleList(nn.Linear(*size, bias=False) for size in sizes)

    def forward(self, x):
        q, k, v = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.maps[0](self.norms[0](x)).chunk(3, 2)
        )
        x = x + self.maps[1](F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.maps[3](F.gelu(self.maps[2](self.norms[1](x))))


class Plain(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.tokens, self.places = nn.Embedding(shape.vocabulary, shape.width), nn.Embedding(shape.context, shape.width)
        layers = (Layer(shape.width, shape.heads) for _ in range(shape.layers))
        self.body = nn.Sequential(*layers, nn.LayerNorm(shape.width, bias=False))
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=0.02)

    def forward(self, rows):
        logits = F.linear(self.body(self.tokens(rows[:, :-1]) + self.places.weight), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def optimizers(model, muon, on_gpu):
    """With `muon`, PyTorch's takes the layers' matrices. As "fp32" it iterates in that, where PyTorch uses bf16."""
    matrices = [weight for weight in model.body.parameters() if muon and weight.dim() > 1]
    others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
    adamw = torch.optim.AdamW(others, 1e-4, (0.9, 0.95), weight_decay=0.1, fused=on_gpu or None)
    if muon == "fp32":
        torch.Tensor.bfloat16 = torch.Tensor.clone  # its one cast. Each turn has a process of its own
    return [adamw, torch.optim.Muon(matrices, 1e-3)] if muon else [adamw]


def speed(shape, rows, micro_batch, steps, device, muon=None, compiled=False, bf16=False):
    """Tokens a second after one step of warming up. On a GPU it is compiled, in bf16, with fused AdamW."""
    on_gpu = device.type == "cuda"
    model = Plain(shape).to(device)
    stepping = optimizers(model, muon, on_gpu)
    loss_of, times = torch.compile(model) if on_gpu or compiled else model, []
    for _ in range(steps + 1):
        began = time.perf_counter()
        for part in torch.randint(shape.vocabulary, (rows, shape.context + 1), device=device).split(micro_batch):
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu or bf16):
                loss = loss_of(part) * len(part) / rows
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in stepping:
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        times.append(time.perf_counter() - began)
    return rows * shape.context / statistics.median(times[1:])
