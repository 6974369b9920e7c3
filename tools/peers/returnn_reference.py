"""Trains a config in RETURNN for an epoch, and then again from those weights with a fresh Adam."""

import json
import re
import sys
from pathlib import Path

from returnn_run import run, write_cache

config = Path(sys.argv[1])
write_cache(config.parent)
first = run(config, model=config.parent / "model")
second = run(
    config, model=config.parent / "again", import_model_train_epoch1=config.parent / "model.001"
)
dev = dict(re.findall(r"(score|error)\w* ([\d.]+)", re.findall(r"^dev: .*", first, re.M)[-1])[::-1])
steps = re.findall(r"^train epoch 1, step \d+, .*?cost:output ([\d.e-]+)", second, re.M)
print(
    json.dumps({"dev": [float(dev["score"]), float(dev["error"])], "train": [*map(float, steps)]})
)
