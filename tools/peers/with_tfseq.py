"""Times whole updates, through the code that `tfseq-train` runs."""

import os
import sys
import time
from pathlib import Path

from timing import take_turns, workload

from tfseq.core.process import prepare_command


def main() -> None:
    work = workload()
    os.environ["WORKLOAD"] = sys.argv[1]
    prepare_command()
    import tensorflow as tf

    from tfseq.config.loader import load_config
    from tfseq.config.overrides import Override
    from tfseq.jobs.experiment import Experiment
    from tfseq.training.trainer import Trainer

    overrides = {**work.get("set", {}), "cache_dir": work["folder"] + "/cache"}
    settings = load_config(work["config"], [Override(k, repr(v)) for k, v in overrides.items()])
    experiment = Experiment(settings)
    began = time.perf_counter()
    preprocessor = experiment.fit_preprocessor()
    data = experiment.data.open("train", preprocessor)
    if "read" in work:
        return print(f"{work['read']:48}{time.perf_counter() - began:6.1f} s")
    task = experiment.build_task(preprocessor)
    if "search" in work:
        pairs = Path(work["folder"], "pairs.tsv").read_text().splitlines()[: work["rows"]]
        translate, text = task.predictor.n_best_function(), [pair.split("\t")[0] for pair in pairs]
        take_turns(work, lambda: translate(tf.constant(text)) and None)
    trainer = Trainer(task, data, experiment.strategy, experiment.settings)
    totals = {"waited": 0.0, "seconds": 0.0}

    def update() -> dict[str, float]:
        done = trainer.update()
        if trainer.progress.step > 3:
            totals["waited"] += done.input_seconds
            totals["seconds"] += done.seconds
        share = totals["waited"] / max(totals["seconds"], 1e-9)
        return {"input_share": share, "exchanged": done.sums["exchanged"]}

    take_turns(work, update)


main()
