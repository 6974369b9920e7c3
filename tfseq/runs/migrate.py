"""Opens the runs of format 1. Other modules only ask for the version, and then call this one.

Reading upgrades a run in memory, and changes no file. `RunDirectory.upgrade` writes the result
when the run is resumed. Checkpoints are never rewritten, so a run of format 2 may still hold some
of format 1.

Format 1 had no preprocessor. It kept a few of those facts inside the vocabularies, and its
task.json named the "edition" of the rules for reading data: 1 up to release 0.2.0, where the file
or the key may be missing, and 2 in release 0.3.0.
"""

import contextlib
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.formats.conll import MAX_TOKENS
from tfseq.preprocess.base import Preprocessor, default_preprocessor
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.running_text import RunningText
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.texts import TextPieces
from tfseq.preprocess.tokens import TokenPieces, tokenizer_for
from tfseq.returnn.defaults import returnn_defaults
from tfseq.runs.defaults import RunDefaults
from tfseq.vocab.base import Vocabularies, json_digest
from tfseq.vocab.tokenizer import Tokenizer

Json = dict[str, Any]

# The task of each data class that a run without task.json can have.
_TASKS = {
    "labelledtext": "classifier",
    "taggedtext": "tagger",
    "maskedtext": "masked_words",
    "paralleltext": "translator",
    "reverseddigits": "translator",
}
_TASKS_OF_TEXTS = ("classifier", "multi_label", "regressor")
# What the first edition's tokenizers cut off. They knew no joiners, and no scripts without spaces.
_FIRST_STANDS_ALONE = {"words": r"[^\pL\pN\pM_\s\v]\pM*", "characters": r"[^\s\v]\pM*"}
_FRAMING_KEYS = ("frame", "max_length", "prompt", "truncation_side")
_EVENT_OVERHEAD = 16  # Each record of an event file has a length and two checksums.


def upgrade_vocabulary(stored: Json) -> Json:
    """Returns a vocabulary's JSON in today's form. One that is already upgraded stays as it is."""
    vocabulary = {k: x for k, x in stored.items() if k not in ("columns", "layout", *_FRAMING_KEYS)}
    if vocabulary["kind"] == "tags":
        vocabulary["kind"] = "labels"
    if vocabulary["kind"] == "subwords" and "lowercase" in vocabulary:
        lowercase = vocabulary.pop("lowercase")
        vocabulary.setdefault("tokenizer", {"kind": "whitespace", "lowercase": lowercase})
    if vocabulary["kind"] in ("words", "subwords"):
        vocabulary["tokenizer"] = dataclasses.asdict(_tokenizer(vocabulary.get("tokenizer")))
    return vocabulary


def upgrade_preprocessor(
    vocabularies: Vocabularies, stored: Json, description: Json, settings: Json
) -> Preprocessor:
    """Makes the preprocessor from the content of vocabularies.json, task.json and config.json."""
    train = settings["train"]
    task = description.get("task") or _TASKS.get(train["class"].lower(), "language_model")
    edition = description.get("edition", 1)
    options = train | description.get("reading", {})
    inputs = stored.get("data", {})
    targets = stored.get("classes", {})
    if isinstance(targets, str):  # It is the name of the key whose vocabulary it shares.
        targets = stored[targets]
    notes = targets.get("columns", {})

    input_format = InputFormat(
        encoding=options.get("encoding"),
        separator=options.get("separator"),
        column_names={x: notes[x] for x in ("text", "label", "pair", "both") if x in notes},
        column_options=notes.get("set"),
        label_separator=notes.get("separator"),
        folders=notes.get("folders", False),
        layout=targets.get("layout"),
    )
    config: Json = {"vocabularies": vocabularies, "input_format": input_format}
    has_pieces = "frame" in inputs  # Only the vocabulary of a pretrained model had this key.
    if task in _TASKS_OF_TEXTS:
        config["pairs"] = options.get("pair_column") is not None
        config["has_labels"] = not notes.get("untrained")
        if has_pieces:
            return TextPieces(**config, framing=_framing(inputs))
    elif task == "tagger":
        config["splitting_rules"] = notes.get("splitting", ())
        layout = input_format.token_layout()
        if layout and layout.records:  # Its examples may have been whole documents.
            config["sentence_splitter"] = SentenceSplitter(passage_length=MAX_TOKENS)
        if has_pieces:
            return TokenPieces(**config, framing=_framing(inputs))
        if vocabularies["data"].tokenizer.normalize:
            config["tokenizer"] = tokenizer_for(vocabularies["data"])
    elif task == "masked_words":
        kind = options.get("tokenizer", "whitespace")
        config["tokenizer"] = _tokenizer({"kind": kind, "lowercase": False, "edition": edition})
    elif has_pieces:
        return RunningText(**config, window=inputs["max_length"])
    return default_preprocessor(task)(**config)


def implied_defaults(description: Json, settings: Json) -> RunDefaults:
    """Spells the defaults that a run began under as ordinary settings and options."""
    edition = description.get("edition", 1)
    defaults = RunDefaults(settings=_former_settings(settings))
    if edition > 2:  # A development version wrote it, which read data as today's does.
        return defaults

    train = settings["train"]
    data_dicts = {key: settings.get(key) for key in ("train", "dev", "test", "eval")}
    for key, options in (data_dicts | (settings.get("eval_datasets") or {})).items():
        if options is not None:
            defaults.data[key] = {"strict": False, "split_by": "row"}
            if str(options.get("class", train["class"])).lower() == "piececorpus":
                defaults.data[key]["format"] = "text"  # JSON was read as plain text.
        if options is not None and edition == 1:
            defaults.data[key] |= _first_edition_options(options, train)

    for_train = defaults.data["train"]
    kind = train["class"].lower()
    if not settings.get("dev") and not train.get("subset") and not kind.startswith("labelled"):
        for_train["held_out"] = 0  # Only labelled texts were held out.
    if kind in ("arrays", "hdfdataset") and settings["batching"] == "default":
        for_train["seq_ordering"] = "default"
    if edition == 1:
        for_train["bleu_tokenizer"] = "13a"
    return defaults


def _former_settings(settings: Json) -> Json:
    """Returns the top-level settings whose defaults were different in format 1.

    Every config had RETURNN's defaults then.
    """
    former = returnn_defaults(settings)
    if "cleanup_old_models" in former:  # Its other options are the config's own, and may change.
        former["cleanup_old_models"] = {"keep": former["cleanup_old_models"]["keep"]}
    # The shipped configs used to set Adam's epsilon, and today's do not. A run that is resumed with
    # today's copy of its config must not see that as a change, so it keeps the value as a default.
    optimizer = settings["optimizer"]
    if isinstance(optimizer, dict) and "epsilon" in optimizer:
        former["optimizer"] = {"epsilon": optimizer["epsilon"]}
    return former


def _first_edition_options(options: Json, train: Json) -> Json:
    """Returns the options that make the data dict `options` read as it did in edition 1."""
    kind = str(options.get("class", train["class"])).lower()
    implied: Json = {}
    if kind == "taggedtext":
        implied["allow"] = "blank_tags"  # Sentences with a missing tag were kept.
    if kind == "wordcorpus":
        implied["format"] = "text"  # JSON was read as plain text.
    # A data set did not yet inherit these from train, so it keeps their plain defaults.
    plain = {"encoding": "utf-8", "separator": None, "header": None}
    if kind == "labelledtext":
        plain["format"] = None
    return implied | {k: x for k, x in plain.items() if k in train and k not in options}


def upgrade_record(record: Json, path: Path) -> Json:
    """Supplies the keys that the record of the checkpoint in `path` may lack."""
    identity = {"weight_averaging": None, "arithmetic": {}, "probes": {}, **record["identity"]}
    if "load" not in identity:
        identity["load"] = None
        with contextlib.suppress(OSError, ValueError):  # It may have been copied out of its run.
            settings = json.loads((path.absolute().parent.parent / "config.json").read_bytes())
            identity["load"] = settings.get("load")
    return {"fitted": {}, **record, "identity": identity}


def supply_event_positions(record: Json, event_files: dict[str, Path]) -> None:
    """Adds the size that each event file had at a checkpoint, if its record does not say."""
    progress = record["progress"]
    if progress.get("event_positions") is not None:
        return
    step = progress["step"]
    positions = progress["event_positions"] = dict.fromkeys(event_files, 0)
    if step == 0:
        return
    for name, path in event_files.items():
        with contextlib.suppress(tf.errors.DataLossError):
            for event in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
                if tf.compat.v1.Event.FromString(event).step > step:
                    break
                positions[name] += len(event) + _EVENT_OVERHEAD


def is_same_data(stored_digest: str, digest: str) -> bool:
    """Compares a data digest of format 1 with one of today.

    The parts that stand for the files and for their subset are the same in both. The hashes of how
    the data was encoded differ, and are left out: the run's own preprocessor encodes it.
    """
    encoding_hash = r":[0-9a-f]{16}(?![^:])"
    return re.sub(encoding_hash, "", stored_digest) == re.sub(encoding_hash, "", digest)


def vocabulary_digests(preprocessor: Preprocessor) -> dict[str, str]:
    """Returns the digests that a checkpoint of format 1 has for these vocabularies."""
    digests = {}
    for key, vocabulary in preprocessor.vocabularies.items():
        stored = vocabulary.to_json()
        if vocabulary.kind in ("words", "subwords"):
            stored = _former_words(stored, vocabulary.tokenizer)
        elif "added" in stored and preprocessor.max_length:
            framing = getattr(preprocessor, "framing", Framing([], [], [], preprocessor.max_length))
            stored = _former_pieces(stored, framing)
        digests[key] = json_digest(stored)
    return digests


def _tokenizer(stored: Json | None) -> Tokenizer:
    """Returns the tokenizer that a vocabulary's JSON describes, in today's form or format 1's."""
    if not stored:
        return Tokenizer()
    if "normalize" in stored:  # Only today's form has this key.
        return Tokenizer(**stored)
    tokenizer = Tokenizer.of(stored["kind"], stored["lowercase"])
    if stored.get("edition", 1) > 1:
        return tokenizer
    stands_alone = _FIRST_STANDS_ALONE.get(stored["kind"], "")
    return dataclasses.replace(tokenizer, normalize=False, stands_alone=stands_alone)


def _framing(pieces: Json) -> Framing:
    before, between, after = pieces["frame"]
    further = {key: pieces[key] for key in ("prompt", "truncation_side") if key in pieces}
    return Framing(before, between, after, pieces["max_length"], **further)


def _former_words(stored: Json, tokenizer: Tokenizer) -> Json:
    """Undoes `upgrade_vocabulary`. The order of the keys counts towards a digest."""
    former = {key: value for key, value in stored.items() if key != "tokenizer"}
    rules: Json = {"kind": tokenizer.kind, "lowercase": tokenizer.lowercase}
    if tokenizer.normalize:
        rules["edition"] = 2
    if stored["kind"] == "words":
        return former | {"tokenizer": rules if tokenizer.spaces else None}
    former["lowercase"] = tokenizer.lowercase
    if tokenizer.normalize:
        former["tokenizer"] = rules
    return former


def _former_pieces(stored: Json, framing: Framing) -> Json:
    """Undoes `upgrade_vocabulary`. The order of the keys counts towards a digest."""
    former = {key: stored[key] for key in ("kind", "pieces", "added")}
    former["frame"] = [framing.before, framing.between, framing.after]
    former["max_length"] = framing.max_length
    if stored["kind"] == "wordpiece":
        names = ["unknown_id", "lowercase", "strip_accents", "ideographs"]
    else:
        names = ["merges", "prefix_space", "start_id", "unknown_id"]
    former |= {name: stored.get(name) for name in names}
    if stored.get("lowercase"):
        former["lowercase"] = True
    if framing.prompt:
        former["prompt"] = framing.prompt
    if framing.truncation_side != "right":
        former["truncation_side"] = framing.truncation_side
    return former
