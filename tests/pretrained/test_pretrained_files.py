"""Models as they are really stored, and each way in which getting one fails."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import errors
from lab import ROOT, assert_same
from safetensors.numpy import load_file, save_file
from small_models import write_model

from tfseq.pretrained.model import Pretrained

CONFIG = f"--config={ROOT}/configs/classify_pretrained.py"
NO_DEV = {"dev": None, "test": None}
WEIGHTS, BIAS = Path("m/model.safetensors"), "bert.encoder.layer.1.output.dense.bias"


def refusal(lab, pretrained="m", **settings):
    return lab.refusal("train", CONFIG, pretrained=pretrained, **{"num_steps": 0, **settings})


def test_shards_older_names_and_half_precision_give_the_same_weights(lab):
    write_model(Path("m"), "bert")
    expected, tensors = dict(Pretrained("m", {}, {}).weights()), load_file(WEIGHTS)
    WEIGHTS.unlink()
    places = {}
    for shard, kind in enumerate((np.float16, ml_dtypes.bfloat16)):
        names = {x: x.replace("Norm.weight", "Norm.gamma")[5:] for x in [*tensors][shard::2]}
        save_file({new: tensors[x].astype(kind) for x, new in names.items()}, f"m/{shard}")
        places |= dict.fromkeys(names.values(), str(shard))
    lab.write("m/model.safetensors.index.json", json.dumps({"weight_map": places}))
    assert_same(dict(Pretrained("m", {}, {}).weights()), expected, 0.01)


def with_bias(*bias):
    others = {name: x for name, x in load_file(WEIGHTS).items() if name != BIAS}
    save_file(others | dict(zip([BIAS], bias, strict=False)), WEIGHTS)


DAMAGES = {
    "is cut or damaged": lambda: WEIGHTS.write_bytes(WEIGHTS.read_bytes()[:-9]),
    "never opens pickled weights": lambda: WEIGHTS.rename("m/pytorch_model.bin"),
    "lacks the tensor encoder.layer.1.output.dense.bias": with_bias,
    "has the shape [3], but config.json implies [8]": lambda: with_bias(np.zeros(3)),
    "is of type I8": lambda: with_bias(np.zeros(8, np.int8)),
    "config.json: cannot be read": lambda: Path("m/config.json").write_text('{"model_'),
    "has no config.json": lambda: Path("m/config.json").unlink(),
    "has no tokenizer.json or vocab.txt": lambda: Path("m/vocab.txt").unlink(),
    "cls_token '[CLS]' is missing": lambda: Path("m/vocab.txt").write_text("[SEP]\n[UNK]\n"),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_model_gets_one_line(lab, message):
    write_model(Path("m"), "bert")
    DAMAGES[message]()
    assert message in refusal(lab)
    assert not list(lab.folder.glob("runs/*/checkpoints/*"))


@pytest.mark.parametrize(
    "config, settings, message",
    [
        ({"model_type": "mamba"}, {}, "those that work are bert, distilbert, gpt2, "),
        ({"position_embedding_type": "relative_key"}, {}, "which tfseq cannot compute"),
        ({"hidden_size": -8}, {}, "config.json: hidden_size"),
        ({"vocab_size": 9}, {}, "the model has 9 embeddings"),
        ({}, {"pretrained_opts__frozen": 4}, "its embeddings and 2 blocks"),
        ({}, {"pretrained_opts__revision": "v1"}, "is for a hub name"),
        ({}, {"num_steps": 3}, "train.path: is missing"),
        ({}, {"network__block1__ff_dim": 5}, "keep the sizes of its layers"),
        ({}, {"train": {"class": "LabelledText", "path": "a"}, **NO_DEV}, "use LabelledPieces"),
    ],
)
def test_what_cannot_work_is_named(lab, config, settings, message):
    write_model(Path("m"), "bert", **config)
    assert message in refusal(lab, **settings)


def failure(kind, status=None, cause=None):
    error = kind.__new__(kind)
    error.response, error.__cause__ = status and SimpleNamespace(status_code=status), cause
    return error


@pytest.mark.parametrize(
    "error, message",
    [
        (failure(errors.GatedRepoError, 403), "is gated"),
        (failure(errors.RepositoryNotFoundError, 401), "no public model"),
        (failure(errors.LocalEntryNotFoundError, None, failure(OSError, 404)), "no public model"),
        (failure(errors.LocalEntryNotFoundError, None, failure(OSError, 503)), "status 503"),
        (failure(errors.LocalEntryNotFoundError), "no network"),
    ],
)
def test_a_failed_download_gets_one_line(lab, error, message):
    with mock.patch("huggingface_hub.hf_hub_download", side_effect=error):
        assert message in refusal(lab, "some/name")


def test_all_files_of_a_hub_model_come_from_one_commit_which_the_run_records(lab):
    folder, asked = write_model(lab.folder / ("c0" * 20), "bert"), []

    def download(name, file, revision):
        asked.append(revision)
        if not (folder / file).exists():
            raise failure(errors.RemoteEntryNotFoundError, 404)
        return str(folder / file)

    with mock.patch("huggingface_hub.hf_hub_download", download):
        lab.train(CONFIG, pretrained="some/name", num_steps=0, model="run")
        assert asked[0] is None and set(asked[1:]) == {folder.name}
        asked.clear()
        lab.train(CONFIG, pretrained="some/name", num_steps=0, model="run")
        assert lab.predict("--model=run", "--vectors", "--input=text.txt") and not asked
    record = json.loads(Path("run/task.json").read_text())["pretrained"]
    assert (record["name"], record["commit"]) == ("some/name", folder.name)
