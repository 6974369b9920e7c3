"""The model card, which is the README.md of a written folder.

A card is made to be published. So it has no text of the data, and no path beyond a file's name.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfseq import __version__


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """What is known of a fine-tuned model.

    Attributes:
        base_model: The hub name or the folder of the original model.
        commit: Its commit, if it came from the hub.
        step: The updates behind the weights.
        data: The training files.
        metrics: Those on dev at that step, if it was evaluated.
        notes: What a user must know to get the run's answers.
    """

    base_model: str
    commit: str | None
    step: int
    data: Sequence[Path]
    metrics: Mapping[str, float]
    notes: Sequence[str]

    def markdown(self) -> str:
        front_matter = "library_name: transformers\n"
        origin = Path(self.base_model).name
        if self.commit:
            front_matter += f"base_model: {json.dumps(self.base_model)}\n"
            origin = f"{self.base_model} at commit {self.commit}"

        sections = [
            f"---\n{front_matter}---",
            "# A fine-tuned model",
            f"tfseq {__version__} trained this model for {self.step:,} updates. It started from:",
            _literal([origin]),
        ]
        if self.data:
            sections += ["## Training data", _literal([path.name for path in self.data])]
        if self.metrics:
            rows = [f"{name}: {value:.6g}" for name, value in self.metrics.items()]
            sections += ["## Results on the development data", _literal(rows)]
        if self.notes:
            sections += ["## Use", _literal(self.notes)]
        sections += [
            "## Licence",
            "Check the licence of the original model and the terms of the training data before "
            "you share this model. Both may bind it. Then name its licence here.",
        ]
        return "\n\n".join(sections) + "\n"


def _literal(lines: Sequence[str]) -> str:
    """Returns an indented block, in which nothing is markup."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())
