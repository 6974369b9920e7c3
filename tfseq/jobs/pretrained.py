"""Gives a new run the weights of its pretrained model."""

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.network.graph import main_loss
from tfseq.pretrained.model import Pretrained
from tfseq.runs.checkpoint import assign
from tfseq.tasks.base import Task


def start_from(model: Pretrained, task: Task, has_its_labels: bool) -> set[str]:
    """Returns the names of the weights that it has set."""
    weights, head, taken = task.network.parameters(), main_loss(task.network.nodes), set[str]()
    reads = "words" if model.architecture.head == "tags" else "pooled"
    has_its_head = has_its_labels and head.sources[0] == reads
    for name, array in model.weights():
        if name.startswith("head/"):
            if not has_its_head or (name := name.replace("head", head.name)) not in weights:
                continue
            # Further sources of the output start without any effect.
            extra = max(0, weights[name].shape[0] - len(array)) * (array.ndim - 1)
            array = np.pad(array, [(0, extra), (0, 0)][: array.ndim])
        if name in weights:
            if array.shape != tuple(weights[name].shape):
                problem = (
                    f"{name} is {list(weights[name].shape)}, but {list(array.shape)} in {model}"
                )
                raise ConfigError("network", f"{problem}; keep the sizes of its layers")
            assign({name: weights[name]}, {name: array}, model)
            taken.add(name)
    fresh = dict.fromkeys(name.partition("/")[0] for name in weights if name not in taken)
    log.info("starting from %s%s", model, f"; new layers: {', '.join(fresh)}" * bool(fresh))
    if model.architecture.head and f"{head.name}/W" not in taken:
        labels = ", ".join((model.architecture.labels or [])[:9])
        if model.as_it_is and not has_its_labels:
            problem = f"is 0, but the data has other labels than the model's head ({labels})"
            fix = "use those labels, or train a new head"
            raise ConfigError("num_steps", f"{problem}, so answers would be random; {fix}")
        if model.as_it_is or task.vocabularies["classes"].columns.get("as_it_is"):
            problem = f"must be a softmax or linear layer that reads {reads!r}, to take the head"
            raise ConfigError(head.path, f"{problem}; change it, or train a new head")
        needs = f"its labels ({labels}), and {reads!r}"
        log.info("its head is not used, and a new one is trained: that head needs %s", needs)
    return taken
