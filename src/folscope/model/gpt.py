"""GPT-2, with learned or rotary positions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from folscope.model.config import Architecture
from folscope.model.products import Linear

Rotation = tuple[Tensor, Tensor] | None  # cosines and sines: [time, rotated width]
Memory = list[Tensor]  # one layer's keys and values so far, for generation


class Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads, self.dropout = shape.heads, shape.dropout
        self.qkv = Linear(shape.width, 3 * shape.width, shape.bias)
        self.out = Linear(shape.width, shape.width, shape.bias)

    def split(self, x: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values: [batch, head, time, head width]."""
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        return _rotated(q, rotation), _rotated(k, rotation), v

    def forward(self, x: Tensor, rotation: Rotation, memory: Memory | None = None) -> Tensor:
        q, k, v = self.split(x, rotation)
        if memory:
            k, v = torch.cat([memory[0], k], 2), torch.cat([memory[1], v], 2)
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=not memory)
        if memory is not None:
            memory[:] = k, v
        return self.out(mixed.transpose(1, 2).flatten(2))


def _rotated(x: Tensor, rotation: Rotation) -> Tensor:
    if rotation is None:
        return x
    cos, sin = rotation
    width = cos.shape[-1]
    if width < x.shape[-1]:
        return torch.cat([_rotated(x[..., :width], rotation), x[..., width:]], -1)
    return torch.addcmul(x * cos, x.roll(width // 2, -1), sin).to(x.dtype)


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.parallel, self.gelu = shape.parallel, shape.gelu
        self.attention_norm = nn.LayerNorm(shape.width, shape.epsilon, bias=shape.bias)
        self.attention = Attention(shape)
        self.mlp_norm = nn.LayerNorm(shape.width, shape.epsilon, bias=shape.bias)
        self.up = Linear(shape.width, shape.hidden, shape.bias)
        self.down = Linear(shape.hidden, shape.width, shape.bias)
        self.drop = nn.Dropout(shape.dropout)

    def forward(self, x: Tensor, rotation: Rotation, memory: Memory | None = None) -> Tensor:
        attended = x + self.drop(self.attention(self.attention_norm(x), rotation, memory))
        hidden = self.up(self.mlp_norm(x if self.parallel else attended))
        return attended + self.drop(self.down(F.gelu(hidden, approximate=self.gelu)))


class GPT(nn.Module):
    """Called on token ids [batch, time], it gives logits [batch, time, vocabulary]."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.context, shape.width) if shape.positions == "learned" else None
        self.drop = nn.Dropout(shape.dropout)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width, shape.epsilon, bias=shape.bias)
        self.output = None if shape.tied else nn.Linear(shape.width, shape.vocabulary, bias=False)

    @property
    def unembedding(self) -> Tensor:
        return (self.output or self.tokens).weight

    def embed(self, ids: Tensor, start: int = 0) -> tuple[Tensor, Rotation]:
        places = torch.arange(start, start + ids.shape[1], device=ids.device)
        if self.positions is not None:
            return self.drop(self.tokens(ids) + self.positions(places)), None
        width = int(self.shape.width // self.shape.heads * self.shape.rotary_share)
        angles = places[:, None] / self.shape.rotary_base ** (torch.arange(0, width, 2, device=ids.device) / width)
        return self.drop(self.tokens(ids)), (angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1))

    def hidden(self, ids: Tensor, memories: list[Memory] | None = None) -> Tensor:
        """What the output layer reads. Once `memories` are filled, `ids` must be the one next token."""
        x, rotation = self.embed(ids, memories[0][0].shape[2] if memories and memories[0] else 0)
        for layer, block in enumerate(self.blocks):
            x = block(x, rotation, memories[layer] if memories else None)
        return self.norm(x)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.hidden(ids), self.unembedding)


def initialised(shape: Architecture, seed: int) -> GPT:
    """GPT-2's initial weights. The global random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        model = GPT(shape)
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            writes_to_stream = name.endswith(("out.weight", "down.weight"))
            nn.init.normal_(
                weight, std=0.02 / math.sqrt(2 * shape.layers if writes_to_stream else 1), generator=generator
            )
        elif name.endswith("bias"):
            nn.init.zeros_(weight)
    return model


def with_weights(shape: Architecture, weights: dict[str, Tensor]) -> GPT:
    with torch.device("meta"):
        model = GPT(shape)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def parameter_count(shape: Architecture) -> int:
    with torch.device("meta"):
        return sum(weight.numel() for weight in GPT(shape).parameters())
