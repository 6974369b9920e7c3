"""Times the model of configs/translate.py in PyTorch: an update, or a beam search.

`torch.compile` takes the decoder's step, the loss and the ranking. It cannot take nn.GRU.
"""

import torch
from timing import take_turns, workload
from torch import Tensor, nn
from torch.nn import functional
from torch_modes import maybe_compiled

work = workload()
UNITS, WIDTH, SYMBOLS = 256, 160, work["words"] + 2


class Translator(nn.Module):
    """As in tfseq, only the second GRU and the attention run in a loop during training."""

    def __init__(self) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(SYMBOLS, WIDTH), nn.Embedding(SYMBOLS, WIDTH)
        self.encoder = nn.GRU(WIDTH, UNITS // 4 * 3, batch_first=True, bidirectional=True)
        both = UNITS // 2 * 3
        self.norm, self.drop = nn.LayerNorm(both), nn.Dropout(0.2)
        self.values, self.start = nn.Linear(both, UNITS), nn.Linear(both, UNITS)
        self.keys, self.v = nn.Linear(both, UNITS // 2), nn.Linear(UNITS // 2, 1, bias=False)
        self.reader = nn.GRU(WIDTH, UNITS, batch_first=True)
        self.question, self.memory = nn.Linear(UNITS, UNITS // 2), nn.Linear(UNITS, UNITS // 2)
        self.from_reader, self.from_context = (nn.Linear(UNITS, 3 * UNITS) for _ in "ab")
        self.gates, self.candidate = nn.Linear(UNITS, 2 * UNITS), nn.Linear(UNITS, UNITS)
        self.readout, self.bias = nn.Linear(3 * UNITS, WIDTH), nn.Parameter(torch.zeros(SYMBOLS))
        nn.init.normal_(self.target.weight, std=0.1)

    def encode(self, ids: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        x = self.norm(self.encoder(self.drop(self.source(ids)))[0])
        return self.start(x.mean(1)).tanh(), (self.keys(x), self.values(self.drop(x)), ids < 0)

    @maybe_compiled
    def write(
        self, question: Tensor, x: Tensor, h: Tensor, source: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        keys, values, padding = source
        query = (question + self.memory(h)).view(len(keys), -1, 1, UNITS // 2)
        energies = self.v((query + keys[:, None]).tanh()).squeeze(3)
        weights = energies.masked_fill(padding[:, None], -1e30).softmax(2)
        context = (weights @ values).view(len(h), UNITS)
        x_gates, x_candidate = (x + self.from_context(context)).split([2 * UNITS, UNITS], 1)
        u, r = (x_gates + self.gates(h)).sigmoid().chunk(2, 1)
        return torch.lerp(h, (x_candidate + self.candidate(r * h)).tanh(), u), context

    def logits(self, *parts: Tensor) -> Tensor:
        hidden = self.drop(self.readout(self.drop(torch.cat(parts, -1))).tanh())
        return functional.linear(hidden, self.target.weight, self.bias)


model = Translator()
optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
sources, targets = (torch.randint(1, SYMBOLS, (work["rows"], work["steps"] + 1)) for _ in "st")


@maybe_compiled
def loss_of(*parts: Tensor) -> Tensor:
    logits = model.logits(*parts).flatten(0, 1)
    return functional.cross_entropy(logits, targets.flatten(), label_smoothing=0.1)


@maybe_compiled
def likeliest(k: int, *parts: Tensor) -> tuple[Tensor, Tensor]:
    return model.logits(*parts).log_softmax(1).view(work["rows"], k, -1).topk(k)


def update() -> None:
    h, source = model.encode(sources)
    read = model.reader(model.drop(model.target(targets.roll(1, 1))), h[None])[0]
    steps = []
    for question, x in zip(
        model.question(read).unbind(1), model.from_reader(read).unbind(1), strict=True
    ):
        h, context = model.write(question, x, h, source)
        steps.append((h, context))
    written, contexts = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
    optimizer.zero_grad()
    loss_of(written, read, contexts).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


@torch.inference_mode()
def search() -> None:
    rows, k = work["rows"], 5
    start, source = model.eval().encode(sources)
    h = read = start.repeat_interleave(k, 0)
    ids, lengths = torch.zeros(rows * k, 1, dtype=torch.long), torch.zeros(rows, k)
    first = torch.tensor([0.0] + [-torch.inf] * (k - 1))
    totals, ended = first.repeat(rows, 1), torch.zeros(rows, k, dtype=torch.bool)
    for _ in range(work["search"]):
        read = model.reader(model.target(ids[:, -1:]), read[None])[1][0]
        h, context = model.write(model.question(read), model.from_reader(read), h, source)
        gains, symbols = likeliest(k, h, read, context)
        candidates = totals[..., None] + torch.where(ended[..., None], first, gains)
        chosen = (candidates / (lengths[..., None] + 1)).flatten(1).topk(k).indices
        totals, symbol = (x.flatten(1).gather(1, chosen) for x in (candidates, symbols))
        parents = (chosen // k + k * torch.arange(rows)[:, None]).flatten()
        h, read, ids = h[parents], read[parents], torch.cat([ids[parents], symbol.view(-1, 1)], 1)
        ended = ended.flatten()[parents].view(rows, k) | (symbol == 0)
        lengths = lengths.flatten()[parents].view(rows, k) + ~ended
        if ended.all():
            break


take_turns(work, search if "search" in work else update)
