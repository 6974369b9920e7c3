"""Times an update of the two Transformer configs in PyTorch, with its fused attention."""

import torch
from timing import take_turns, workload
from torch import Tensor, nn
from torch.nn import functional
from torch_modes import maybe_compiled

work = workload()
WIDTH, HEADS, ROWS, STEPS, SYMBOLS = 128, 4, work["rows"], work["steps"], work["symbols"]
WINDOW, DROPOUT = work.get("window"), 0 if "window" in work else 0.2


def heads(x: Tensor, parts: int) -> Tensor:
    return x.view(ROWS, -1, parts, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)


def rotated(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * ANGLES.cos() + torch.cat([-second, first], -1) * ANGLES.sin()


def drop(x: Tensor) -> Tensor:
    return functional.dropout(x, DROPOUT)


class Block(nn.Module):
    def __init__(self, inner: int, causal: bool, cross: bool) -> None:
        super().__init__()
        self.causal, self.norms = causal, nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, inner), nn.ReLU(), nn.Linear(inner, WIDTH))
        self.cross = nn.ModuleList(nn.Linear(WIDTH, n * WIDTH) for n in (1, 2, 1) if cross)
        self.memory = [torch.zeros(ROWS, HEADS, (WINDOW or 1) - 1, WIDTH // HEADS) for _ in "kv"]

    def forward(self, x: Tensor, source: Tensor | None) -> Tensor:
        def attend(*qkv: Tensor, **view: object) -> Tensor:
            y = functional.scaled_dot_product_attention(*qkv, **view)
            return y.transpose(1, 2).flatten(2)

        q, k, v = heads(self.qkv(self.norms[0](x)), 3)
        view = {"is_causal": True} if self.causal else {"attn_mask": REAL}
        if WINDOW:
            q, view = rotated(q), {"attn_mask": BAND}
            k, v = (torch.cat(x, 2) for x in zip(self.memory, (rotated(k), v), strict=True))
            self.memory = [x[:, :, STEPS:].detach().contiguous() for x in (k, v)]
        x = x + drop(self.out(attend(q, k, v, **view)))
        if self.cross:
            qkv = *heads(self.cross[0](self.norms[1](x)), 1), *heads(self.cross[1](source), 2)
            x = x + drop(self.cross[2](attend(*qkv, attn_mask=REAL)))
        return x + drop(self.feed(self.norms[2](x)))


class Stack(nn.Module):
    def __init__(self, depth: int, *block: int) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(SYMBOLS, WIDTH), nn.LayerNorm(WIDTH)
        self.blocks = nn.ModuleList(Block(*block) for _ in range(depth))
        self.scale = nn.Identity() if WINDOW else nn.LayerNorm(WIDTH)
        nn.init.normal_(self.embed.weight, std=WIDTH**-0.5)

    def forward(self, ids: Tensor, source: Tensor | None = None) -> Tensor:
        x = self.scale(self.embed(ids))
        x = x if WINDOW else drop(x + ANGLES.repeat(1, HEADS).sin())
        for block in self.blocks:
            x = block(x, source)
        return self.norm(x)


ANGLES = torch.arange(STEPS)[:, None] * 10000 ** -(torch.arange(16).repeat(2) / 16)
REAL = torch.ones(ROWS, 1, 1, STEPS, dtype=torch.bool)
output = nn.Linear(WIDTH, SYMBOLS)
if WINDOW:
    BAND = torch.ones(STEPS, STEPS + WINDOW - 1, dtype=torch.bool).triu().tril(WINDOW - 1)
    stacks = [Stack(4, 4 * WIDTH, True, False)]
else:
    stacks = [Stack(3, 3 * WIDTH, False, False), Stack(3, 3 * WIDTH, True, True)]
    output.weight = stacks[1].embed.weight
model = nn.ModuleList([*stacks, output])
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1, fused=True)


@maybe_compiled
def loss_of(ids: Tensor) -> Tensor:
    y = None
    for stack in stacks:
        y = stack(ids, y)
    logits, targets = output(y).flatten(0, 1), ids.roll(-1).flatten()
    return functional.cross_entropy(logits, targets, label_smoothing=DROPOUT / 2)


def update() -> None:
    optimizer.zero_grad()
    loss_of(torch.randint(SYMBOLS, (ROWS, STEPS))).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


take_turns(work, update)
