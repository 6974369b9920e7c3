"""Times whole updates of the language models in PyTorch.

`torch.compile` takes the RHN's step and the loss. It leaves nn.LSTM and nn.GRU as they are.
"""

import torch
from timing import take_turns, workload
from torch import nn
from torch_modes import maybe_compiled

work = workload()


class RHN(nn.Module):
    def __init__(self, n_in: int, units: int) -> None:
        super().__init__()
        self.project = nn.Linear(n_in, 2 * units)
        self.stages = nn.ModuleList(
            nn.Linear(units, 2 * units, bias=False) for _ in range(work["depth"])
        )

    def forward(self, x: torch.Tensor, s: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        s = x.new_zeros(x.shape[1], work["units"]) if s is None else s
        keep = nn.functional.dropout(torch.ones_like(s), work["dropout"])
        outputs = []
        for projected in self.project(x).unbind():
            s = self.step(projected, s, keep)
            outputs.append(s)
        return torch.stack(outputs), s

    @maybe_compiled
    def step(self, projected: torch.Tensor, s: torch.Tensor, keep: torch.Tensor) -> torch.Tensor:
        for index, stage in enumerate(self.stages):
            a = stage(s * keep if work["dropout"] else s)
            h, t = (a + projected if index == 0 else a).chunk(2, dim=1)
            s = torch.lerp(s, h.tanh(), t.sigmoid())
        return s


sizes = (work["embedding"], work["units"])
if work["unit"] == "rhn":
    recurrent: nn.Module = RHN(*sizes)
else:
    recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[work["unit"]](*sizes, work["layers"])
embed, output = nn.Embedding(205, sizes[0]), nn.Linear(sizes[1], 205)
model = nn.ModuleList([embed, recurrent, output])
optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
state = None


@maybe_compiled
def loss_of(y: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(output(y).flatten(0, 1), targets.flatten(), reduction="sum")


def update() -> None:
    global state
    ids = torch.randint(205, (work["steps"] + 1, work["rows"]))
    y, state = recurrent(embed(ids[:-1]), state)
    state = tuple(s.detach() for s in state) if isinstance(state, tuple) else state.detach()
    loss = loss_of(y, ids[1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


take_turns(work, update)
