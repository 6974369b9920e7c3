"""What the source Audio holds out, learns its symbols from, and keeps in the cache."""

import json

import numpy as np
import pytest
import soundfile
from lab import ROOT
from sounds import spoken, write_recordings

import tfseq
from tfseq.jobs.experiment import Experiment


def opened(**settings):
    """Returns the preprocessor, and the data sets train and dev."""
    settings = {"train.path": "train.json", "train.num_mels": 8, "cache_dir": "kept", **settings}
    experiment = Experiment(tfseq.load_config("speech", settings))
    preprocessor = experiment.fit_preprocessor()
    return preprocessor, *(experiment.data.open(key, preprocessor) for key in ("train", "dev"))


def rows_of(dataset):
    return [row for n in range(dataset.num_batches) for _, _, row in dataset.transcribed(n)]


def write_manifest(lab, rows):
    lab.write("train.json", "".join(json.dumps({"text": "ab", **row}) + "\n" for row in rows))


@pytest.fixture
def paths(lab):
    write_recordings(lab.folder / "a.tsv", 60)
    return [f"audio/a-{number}.wav" for number in range(60)]


def test_dev_gets_whole_speakers_and_copies_stay_together(lab, paths):
    rows = [{"path": path, "speaker": number % 12} for number, path in enumerate(paths)]
    write_manifest(lab, rows)
    _, train, dev = opened()
    speakers = [{row.speaker for row in rows_of(data)} for data in (train, dev)]
    assert speakers[1] and speakers[0].isdisjoint(speakers[1])

    copies = [{"path": row["path"], "speaker": row["speaker"] + 12} for row in rows]
    write_manifest(lab, rows + copies)
    _, train, dev = opened()
    assert dev.examples and not np.intersect1d(train.fingerprints(), dev.fingerprints()).size


def test_a_few_speakers_all_stay_in_training(lab, paths):
    write_manifest(lab, [{"path": path, "speaker": n % 2} for n, path in enumerate(paths)])
    _, train, dev = opened()
    assert (train.examples, dev.examples) == (54, 6)


def test_dev_gets_whole_files_of_segments(lab, paths):
    segments = [{"offset": offset, "duration": 0.1} for offset in (0, 0.1, 0.2)]
    write_manifest(lab, [{"path": path, **segment} for path in paths for segment in segments])
    _, train, dev = opened()
    names = [{row.recording.name for row in rows_of(data)} for data in (train, dev)]
    assert len(names[1]) == 6 and names[0].isdisjoint(names[1])


def test_subwords_are_not_learned_from_dev(lab, paths):
    write_manifest(lab, [{"path": path} for path in paths])
    held = {row.recording.name for row in rows_of(opened()[2])}
    write_manifest(lab, [{"path": x, "text": "xy xy" if x in held else "ab ab"} for x in paths])
    preprocessor, _, _ = opened(**{"train.symbols": 270})
    symbols = preprocessor.vocabularies["classes"].symbols
    assert any(b"ab" in x for x in symbols) and not any(b"xy" in x for x in symbols)


def test_changed_recordings_and_rows_replace_their_features(lab, paths):
    def frames():
        _, train, dev = opened()
        return sum(batch.lengths["data"].sum() for data in (train, dev) for batch in data)

    write_manifest(lab, [{"path": path} for path in paths[:4]])
    before = frames()
    samples, rate = soundfile.read(paths[0])
    soundfile.write(paths[0], np.concatenate([samples, spoken("a")]), rate)
    assert frames() == before + 32
    write_manifest(lab, [{"path": path} for path in paths[:3]])
    assert frames() < before
    assert len(list(lab.folder.glob("kept/*/features"))) == 1


def test_training_refuses_recordings_without_a_transcript(lab, paths):
    write_manifest(lab, [{"path": paths[0]}, {"path": paths[1], "text": None}])
    data = {"train__path": "train.json", "dev__path": "a.tsv"}
    flags = (f"--config={ROOT}/configs/speech.py", "--dry_run")
    refusal = lab.refusal("train", *flags, **data)
    assert "1 of 2 recordings have no transcript" in refusal and "train.json:2" in refusal
    log = lab.train(*flags, **data, train__allow="no_transcript").log
    assert "2 characters: 'ab'" in log and "dev: 60 recordings, 0.7 min at 8 kHz" in log
