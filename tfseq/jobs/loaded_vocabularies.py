"""Chooses the vocabularies of a run that begins with `load`."""

from tfseq.config.changes import changes
from tfseq.core.errors import ConfigError, show
from tfseq.core.logs import log
from tfseq.jobs.experiment import Experiment
from tfseq.runs.trained import Trained
from tfseq.vocab.base import Vocabularies, Vocabulary


def vocabularies_after(loaded: Trained, experiment: Experiment) -> Vocabularies:
    """Returns those of `loaded`, with the words, n-grams and labels that the new data adds."""
    if loaded.vocabularies is None:  # Without its run, a checkpoint has none.
        vocabularies = experiment.vocabularies()
        loaded.check_vocabularies(vocabularies, vocabularies.keys() & {"data"})
        return vocabularies

    frozen = _frozen_keys(experiment)
    kept = {}
    for key, vocabulary in loaded.vocabularies.items():
        if key in frozen or not vocabulary.follows_data:
            kept[key] = vocabulary
    of_new_data = experiment.vocabularies(kept)

    grown = dict(loaded.vocabularies)
    shared: dict[int, Vocabulary] = {}  # Keys that had one vocabulary still have one.
    for key, old in loaded.vocabularies.items():
        new = of_new_data.get(key, old)
        if key in frozen or new is old or new.kind != old.kind:
            continue
        grown[key] = shared.get(id(old), old).extended(new)
        shared[id(old)] = grown[key]
    for key, old in loaded.vocabularies.items():
        grown[key] = shared.get(id(old), old)
    vocabularies = experiment.vocabularies(grown)

    for key, old in loaded.vocabularies.items():
        new = vocabularies.get(key, old)
        if new.kind == old.kind and len(new) > len(old):
            log.info(f"load: {key} grows from {len(old):,} to {len(new):,} {new.unit}s")
    words = vocabularies.get("data")
    if words is not None and words.symbols and words is grown.get("data"):
        _check_overrides(loaded, experiment)
        log.info("load: its vocabulary is used, with its own tokenizer and case")
    return vocabularies


def _frozen_keys(experiment: Experiment) -> set[str]:
    """Returns the data keys whose tables could not learn a new symbol."""
    tables = [node for node in experiment.nodes if node.is_embedding]
    learning = {node.ids for node in tables if node.common.trainable or node.common.vectors}
    return {str(node.ids) for node in tables if node.ids not in learning}


def _check_overrides(loaded: Trained, experiment: Experiment) -> None:
    """Refuses an override of how text is split, since the loaded vocabulary has its own way."""
    if loaded.run is None:
        return
    overridden = {key for key, _ in experiment.settings.overrides}
    splitting = set(experiment.sources["train"].training_options) - {"vocabulary"}
    for change in changes(loaded.run.read_settings()["train"], experiment.settings.train, "train"):
        if change.key in overridden and change.path[1] in splitting:
            problem = (
                f"has no effect, since `load` brings a vocabulary made with {show(change.old)}"
            )
            raise ConfigError(f"--set {change.key}", f"{problem}; remove it")
