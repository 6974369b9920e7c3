"""HDF files, .npz files and arrays, through configs/ctc.py."""

import json

import h5py
import numpy as np
import pytest
from lab import ROOT, assert_same
from tiny import recordings, write_hdf

import tfseq

TRAIN, DEV = recordings(24, 0), recordings(9, 1)


@pytest.fixture
def lab(lab):
    small = "num_steps, train['files'], dev['files'], model = 3, ['train.h5'], 'dev.h5', 'run'\n"
    config = (ROOT / "configs/ctc.py").read_text().replace('"units", 96', '"units", 3')
    lab.write("config.py", config.replace('"num_layers", 2', '"num_layers", 1') + small)
    write_hdf("train.h5", *TRAIN)
    write_hdf("dev.h5", *DEV)
    return lab


@pytest.mark.slow
@pytest.mark.grappler
def test_every_form_of_the_data_gives_the_same_weights_whatever_its_unit(lab):
    lab.train()
    features, targets = TRAIN
    sizes = {
        f"{k}_length": list(map(len, x)) for k, x in zip(("data", "classes"), TRAIN, strict=True)
    }
    padded = [np.pad(x, [(0, 20 - len(x)), (0, 0)], constant_values=np.nan) for x in features]
    np.savez("all.npz", data=padded, classes=np.concatenate(targets), **sizes)
    lab.train(model="numpy", train__files="all.npz", train__labels=list("abc"))
    for name, part in (("part1.h5", slice(7)), ("part2.h5", slice(7, None))):
        write_hdf(name, [x * 100 + 50 for x in features[part]], targets[part])
    lab.train(model="parts", train__files="part*.h5")
    config = tfseq.load_config("config.py", {"model": "objects"})
    run = tfseq.train(config, {"train": TRAIN, "dev": DEV})
    for model, tolerance in (("numpy", 0), ("objects", 0), ("parts", 1e-4)):
        assert_same(lab.weights(model), lab.weights(), tolerance)
    assert run.evaluate(DEV)["score"] == lab.evaluate()["score"]

    lab.write("dev.jsonl", "".join(json.dumps({"data": x.tolist()}) + "\n" for x in DEV[0]))
    for name in ("train.h5", "all.npz"):
        (lab.folder / name).unlink()
    answers = lab.predict("--model=run", "--input=dev.h5")
    assert answers == lab.predict("--model=numpy", "--input=dev.jsonl")
    labels = [json.loads(line)["labels"] for line in answers]
    assert [["abc"[n] for n in x["ids"]] for x in run.predict(DEV[0])] == labels
    write_hdf("own.h5", DEV[0], [np.array(list(map("abc".index, x)), int) for x in labels])
    result = lab.evaluate("--model=run", "--data=own.h5")
    assert result["error"] == 0 < result["count"]


@pytest.mark.parametrize(
    "key, value, message",
    [
        (0, np.array([[0, 0], [0, np.nan]] * 9), "'data' of sequence 'take 4' holds nan at step 1"),
        (1, np.array([1, 3]), "'classes' of sequence 'take 4' holds 3 at step 1"),
        (1, np.array([1] * 15), "the target of sequence 'take 4' in dev.h5 needs 29 steps"),
    ],
)
def test_a_bad_sequence_is_named(lab, key, value, message):
    data = [list(x) for x in DEV]
    data[key][4] = value
    write_hdf("dev.h5", *data)
    assert message in lab.refusal("train")
    if "needs" in message:
        ignore = {"ctc_opts": {"ignore_longer_outputs_than_inputs": True}}
        lab.train("--dry_run", network__output__loss_opts=ignore)


def test_bad_files_are_refused(lab):
    write_hdf("dev.h5", [x[:, :1] for x in DEV[0]], DEV[1])
    assert "'take 0' has 1 features per step, but the training data has 2" in lab.refusal("train")
    for labels in ("cab", "cbd"):
        write_hdf("dev.h5", *DEV, labels=labels)
        assert "calls id 0 of 'classes' 'c', but the model 'a'" in lab.refusal("train")
    lab.write("dev.h5", (lab.folder / "train.h5").read_bytes()[:3000])
    assert "dev.h5: is cut or damaged" in lab.refusal("train")
    with h5py.File("dev.h5", "w") as file:
        file["features"] = np.zeros(3)
    assert "is not RETURNN's HDF: it has ['features']" in lab.refusal("train")
    assert "is no HDF or .npz file" in lab.refusal("train", dev__files="config.py")
    np.savez("pickled.npz", data=np.array([[1], [2, 3]], object))
    assert "holds Python objects" in lab.refusal("train", dev__files="pickled.npz")
    assert "equal length" in lab.refusal("train", chunking="4:2")
    assert "by the data's own fields" in lab.refusal("train", num_outputs={"data": [3, 2]})
