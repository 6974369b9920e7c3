"""Times whole updates, through the code that `tfseq-train` runs."""

import os
import sys

from timing import report, time_calls, workload

from tfseq.cli.process import prepare_libraries


def main() -> None:
    work = workload()
    os.environ["WORKLOAD"] = sys.argv[1]
    prepare_libraries()
    from tfseq.config.loader import load_config
    from tfseq.config.overrides import Override
    from tfseq.experiment import Experiment
    from tfseq.training.trainer import Trainer

    overrides = {**work.get("set", {}), "cache_dir": work["folder"] + "/cache"}
    settings = load_config(work["config"], [Override(k, repr(v)) for k, v in overrides.items()])
    experiment = Experiment(settings)
    vocabularies = experiment.data_vocabularies
    data = experiment.dataset("train", vocabularies)
    trainer = Trainer(experiment.task(vocabularies), data, experiment.strategy, experiment.settings)
    updates = []
    times = time_calls(work, lambda: updates.append(trainer.update()))
    trainer.close()
    report(times, input_share=sum(u.input_seconds for u in updates[-len(times) :]) / sum(times))


main()
