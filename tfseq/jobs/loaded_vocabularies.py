"""Chooses the vocabularies of a run that begins with `load`."""

from tfseq.config.changes import changes
from tfseq.core.errors import ConfigError, override, show
from tfseq.core.logs import log
from tfseq.jobs.experiment import Experiment
from tfseq.preprocess.base import Preprocessor
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import Trained
from tfseq.vocab.base import Vocabularies, Vocabulary


def preprocessor_after(loaded: Trained, experiment: Experiment) -> Preprocessor:
    """Fits a preprocessor with the loaded vocabularies, and the symbols that the new data adds."""
    if loaded.run is None or loaded.preprocessor is None:  # The vocabularies are not to be had.
        preprocessor = experiment.fit_preprocessor()
        loaded.check_vocabularies(preprocessor, preprocessor.vocabularies.keys() & {"data"})
        return preprocessor

    old = loaded.preprocessor.vocabularies
    grown = _grown(old, experiment)
    preprocessor = experiment.fit_preprocessor(grown, loaded.preprocessor)
    for key, before in old.items():
        after = preprocessor.vocabularies.get(key, before)
        if after.kind == before.kind and len(after) > len(before):
            log.info(f"load: {key} grows from {len(before):,} to {len(after):,} {after.unit}s")
    words = preprocessor.vocabularies.get("data")
    if words is not None and words.symbols and words is grown.get("data"):
        _refuse_other_splitting(loaded.run, experiment)
        log.info("load: its vocabulary is used, with its own tokenizer and case")
    return preprocessor


def _grown(old: Vocabularies, experiment: Experiment) -> Vocabularies:
    """Returns each old vocabulary, extended by what the new data alone would give."""
    frozen = _frozen_keys(experiment)
    fixed = {key: x for key, x in old.items() if key in frozen or not x.follows_data}
    of_new_data = experiment.fit_preprocessor(fixed).vocabularies

    # This maps each old vocabulary to its extension, so that keys which shared one still do.
    latest: dict[Vocabulary, Vocabulary] = {x: x for x in old.values()}
    for key, vocabulary in old.items():
        new = of_new_data.get(key, vocabulary)
        if key not in frozen and new is not vocabulary and new.kind == vocabulary.kind:
            latest[vocabulary] = latest[vocabulary].extended(new)
    return {key: latest[vocabulary] for key, vocabulary in old.items()}


def _frozen_keys(experiment: Experiment) -> set[str]:
    """Returns the data keys whose embedding tables could not learn a new symbol.

    A table can if it is trainable, or if it takes its rows from a file of `vectors`.
    """
    tables = [node for node in experiment.nodes if node.is_embedding]
    learning = {node.ids for node in tables if node.common.trainable or node.common.vectors}
    return {str(node.ids) for node in tables if node.ids not in learning}


def _refuse_other_splitting(loaded: RunDirectory, experiment: Experiment) -> None:
    """Refuses an override of how text is split, since the loaded vocabulary has its own way."""
    overridden = {key for key, _ in experiment.settings.overrides}
    # These are the options of `train` that shape its vocabulary.
    splitting = set(experiment.data.train.option_roles.training) - {"vocabulary"}
    for change in changes(loaded.read_settings()["train"], experiment.settings.train, "train"):
        if change.key in overridden and change.path[1] in splitting:
            reason = f"`load` brings a vocabulary made with {show(change.old)}"
            raise ConfigError(override(change.key), f"has no effect, since {reason}; remove it")
