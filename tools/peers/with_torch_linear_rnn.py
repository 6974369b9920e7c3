"""Times an update of configs/linear_rnn_lm.py in PyTorch, with its carried state."""

import torch
from timing import take_turns, workload
from torch import Tensor, nn
from torch.nn import functional
from torch_modes import maybe_compiled

work = workload()
ROWS = work["rows"]
STEPS = work["steps"]
SYMBOLS = work["symbols"]
WIDTH = 128
DEPTH = 3
HEADS = 4
KEY_DIM = 16
VALUE_DIM = 32
TAPS = 4
TEMPERATURE = 2
PARTS = [KEY_DIM, KEY_DIM, KEY_DIM, VALUE_DIM, VALUE_DIM]

State = tuple[Tensor, Tensor]  # A block's last inputs, and its heads' matrices.


def linear_attention(heads: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """Is the parallel form of Yang et al. (2024): [B, H, T, parts], [B, H, K, N] -> [B, H, T, N].

    It divides by the decay, which is the fastest way, but overflows where a gate shuts.
    """
    queries, keys, forget_gates, values, output_gates = heads.split(PARTS, -1)
    decays = (functional.logsigmoid(forget_gates) / TEMPERATURE).cumsum(2).exp()
    queries = queries * decays * KEY_DIM**-0.5
    keys = keys / decays
    y = (queries @ keys.mT).tril() @ values + queries @ memory
    memory = decays[:, :, -1, :, None] * (memory + keys.mT @ values)
    return functional.rms_norm(y, [VALUE_DIM], eps=1e-5) * functional.silu(output_gates), memory


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.filters = nn.Parameter(torch.eye(TAPS)[-1, :, None].repeat(1, WIDTH))
        self.project = nn.Linear(WIDTH, HEADS * sum(PARTS))
        self.join = nn.Linear(WIDTH, WIDTH, bias=False)
        self.feed_norm = nn.RMSNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.narrow = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        last_inputs, memory = state
        history = torch.cat([last_inputs, self.norm(x)], 1)
        mixed = sum(history[:, tap : tap + STEPS] * self.filters[tap] for tap in range(TAPS))
        heads = self.project(mixed).view(ROWS, STEPS, HEADS, -1).transpose(1, 2)
        y, memory = linear_attention(heads, memory)
        x = x + self.join(y.transpose(1, 2).flatten(2))
        gates, values = self.widen(self.feed_norm(x)).chunk(2, -1)
        x = x + self.narrow(functional.silu(gates) * values)
        return x, (history[:, STEPS:].detach().contiguous(), memory.detach())


embed = nn.Embedding(SYMBOLS, WIDTH)
blocks = nn.ModuleList(Block() for _ in range(DEPTH))
output = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, SYMBOLS))
model = nn.ModuleList([embed, blocks, output])
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1, fused=True)
states = [
    (torch.zeros(ROWS, TAPS - 1, WIDTH), torch.zeros(ROWS, HEADS, KEY_DIM, VALUE_DIM))
    for _ in blocks
]


@maybe_compiled
def forward(ids: Tensor, states: list[State]) -> tuple[Tensor, list[State]]:
    x = embed(ids)
    next_states = []
    for block, state in zip(blocks, states, strict=True):
        x, state = block(x, state)
        next_states.append(state)
    return functional.cross_entropy(output(x).flatten(0, 1), ids.roll(-1).flatten()), next_states


def update() -> None:
    global states
    loss, states = forward(torch.randint(SYMBOLS, (ROWS, STEPS)), states)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
    optimizer.step()


take_turns(work, update)
