"""What other tools leave in and beside data is passed over, or refused with its cause."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import labelled, tagged, texts

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.marks import marked_sentence
from tfseq.formats.odd_labels import placeholders
from tfseq.formats.texts import input_files
from tfseq.sources.arrays import Arrays
from tfseq.sources.base import Start
from tfseq.sources.labelled import LabelledText
from tfseq.sources.parallel import ParallelText

TEXTS = [f"a text about thing {n}" for n in range(30)]
FRAME = pd.DataFrame({"text": TEXTS, "label": ["good", "bad"] * 15})
FRAMES = np.random.default_rng(0).normal(size=(12, 9, 2))
LENGTHS = np.arange(12) % 6 + 4
MASK = np.arange(9) < LENGTHS[:, None]
PADDED = FRAMES * MASK[:, :, None]

pytestmark = pytest.mark.usefixtures("lab")


def opened(train, dev=None):
    preprocessor = train.fit(Cache(), Start())
    if dev:
        return dev.open(preprocessor, Batching("dev", False, 4), Cache())
    return train.open(preprocessor, Batching("train", True, 4), Cache())


def saved(name, frame=FRAME):
    Path(name).parent.mkdir(exist_ok=True)
    frame.to_csv(name, index=False)
    return name


@pytest.mark.parametrize(
    "key, arrays",
    [
        ("data", dict(data=PADDED)),
        ("data", dict(data=PADDED[:, ::-1, :1])),
        ("data", dict(data=np.eye(2)[np.int32(FRAMES[:, :, 0] > 0)] * MASK[:, :, None])),
        ("level", dict(data=PADDED, data_length=LENGTHS, level=PADDED)),
        ("level", dict(data=FRAMES, level=PADDED[:, :, 0])),
    ],
)
def test_floats_that_zeros_fill_up_need_their_lengths(key, arrays):
    np.savez("a.npz", **arrays)
    with pytest.raises(DataError, match=f"in '{key}', 0 fills up the rows.*'{key}_length'"):
        opened(Arrays(files="a.npz"))
    assert opened(Arrays(files="a.npz", strict=False)).num_batches == 3
    np.savez("b.npz", **arrays, **{f"{key}_length": LENGTHS})
    assert sum(batch.lengths[key].sum() for batch in opened(Arrays(files="b.npz"))) == MASK.sum()


@pytest.mark.parametrize(
    "arrays",
    [
        dict(data=np.maximum(FRAMES, 0)),
        dict(data=np.float32(MASK[:, :, None])),
        dict(data=FRAMES * (np.arange(9) < 7)[:, None]),
        dict(data=FRAMES, wear=PADDED),
        dict(data=FRAMES, grade=np.float32(MASK)),
        dict(data=FRAMES, price_and_tip=PADDED[:, [0, 6], 0]),
    ],
)
def test_zeros_may_be_values(arrays):
    np.savez("a.npz", **arrays)
    assert opened(Arrays(files="a.npz")).num_batches == 3


@pytest.mark.parametrize(
    "counts, is_missing",
    [
        ({"good": 50, "bad": 48, "None": 2}, True),
        ({"0": 45, "1": 45, "None": 10}, True),
        ({"True": 45, "False": 45, "None": 10}, True),
        ({"attack": 45, "meet": 45, "None": 10}, False),
        ({"1": 30, "2": 30, "None": 40}, False),
        ({"Mild": 50, "Severe": 48, "None": 2}, False),
        ({"mild": 50, "severe": 48, "none": 2}, False),
    ],
)
def test_none_is_missing_if_it_is_rare_and_unlike_the_classes(counts, is_missing):
    assert bool(placeholders(counts)) == is_missing


def test_none_is_refused_in_training_and_in_dev():
    path = saved("none.csv", FRAME.assign(label=[0, 1, 0, 1, "None", 0, 1, 0, 1, 1] * 3))
    with pytest.raises(DataError, match="none.csv:6: 'None' would be learned"):
        opened(LabelledText(path=path))
    assert opened(LabelledText(path=path, strict=False)).label_counts["None"] == 3
    train = LabelledText(path=saved("train.csv", FRAME.assign(label=[0, 1] * 15)))
    with pytest.raises(DataError, match="'None' would count as an error"):
        opened(train, LabelledText(path=path))


def test_printed_bytes_are_no_texts():
    printed = [str(text.encode()) for text in ["it's a café", *TEXTS[1:]]]
    path = saved("bytes.csv", FRAME.assign(text=printed))
    with pytest.raises(DataError, match="how Python prints bytes"):
        opened(LabelledText(path=path))
    with pytest.raises(DataError, match="bytes.csv: .*how Python prints bytes"):
        opened(LabelledText(path=saved("train.csv")), LabelledText(path=path))
    assert opened(LabelledText(path=path, strict=False)).examples == 30
    assert marked_sentence(printed)
    some = saved("some.csv", FRAME.assign(text=printed[:9] + TEXTS[9:]))
    assert opened(LabelledText(path=some)).examples == 30


@pytest.mark.parametrize("name", ["sample_submission.csv", "sampleSubmission.csv.zip"])
def test_a_sample_submission_is_not_trained_on(name):
    saved("data/train.csv")
    path = saved(f"data/{name}")
    for pattern in ("data", "data/*.csv*"):
        with pytest.raises(DataError, match=f"holds '{name}'"):
            LabelledText(path=pattern).check_file_names("train")
    LabelledText(path="data", strict=False).check_file_names("train")
    LabelledText(path=path).check_file_names("train")


def test_a_readme_beside_tables_is_passed_over(lab):
    saved("reviews/test.csv")
    saved("pairs/a.csv", FRAME.set_axis(["source", "target"], axis=1))
    lab.write("tags/a.conll", "Ada B-PER\nsang O\n")
    for folder in ("reviews", "pairs", "tags"):
        lab.write(f"{folder}/README.md", "# About\n\nThe data of May.\n")
        lab.write(f"{folder}/LICENSE", "Free to use.\n")
    source = LabelledText(path="reviews")
    source.check_file_names("test")
    assert opened(source).examples == 30
    assert texts(Path("reviews")) == TEXTS
    assert len(ParallelText(path="pairs").readers()) == 1
    assert tagged("tags") == ["Ada/B-PER sang"]


@pytest.mark.parametrize("names", ["billing.csv license.csv", "billing.txt license.txt", "README"])
def test_data_may_be_named_like_a_licence(lab, names):
    for name in names.split():
        lab.write(f"data/{name}", "text")
    assert [path.name for path in input_files(Path("data"))] == names.split()


def test_partitions_are_named_as_the_cause():
    frame = FRAME.assign(shop=["a", "b", "c"] * 10)
    frame.to_parquet("by_label", partition_cols=["label"])
    for path in ("by_label", "by_label/*/*.parquet"):
        with pytest.raises(DataError, match=r"is partitioned by \['label'\].*as one table"):
            opened(LabelledText(path=path))
    pd.read_parquet("by_label").to_parquet("whole.parquet")
    assert opened(LabelledText(path="whole.parquet")).label_counts == {"good": 15, "bad": 15}
    frame.to_parquet("by_shop", partition_cols=["shop"])
    with pytest.raises(DataError, match=r"give the glob 'by_shop/\*\*/\*.parquet'"):
        opened(LabelledText(path="by_shop"))
    assert opened(LabelledText(path="by_shop/**/*.parquet")).examples == 30


def annotation(label, was_cancelled=False):
    result = [
        {"from_name": "mood", "value": {"choices": [label]}},
        {"from_name": "names", "value": {"start": 2, "end": 6, "text": "text", "labels": ["X"]}},
    ]
    return {"id": 1, "result": result, "was_cancelled": was_cancelled}


@pytest.mark.parametrize("indent", [None, 2])
def test_the_files_of_a_target_storage_are_named_as_the_cause(lab, indent):
    stored = annotation("a") | {"task": {"id": 1, "data": {"text": TEXTS[0]}}}
    lab.write("storage/1", json.dumps(stored, indent=indent))
    for read in (labelled, tagged, texts):
        with pytest.raises(DataError, match="target storage; export the project as JSON"):
            read(Path("storage"))


@pytest.mark.parametrize("flatten", [pd.json_normalize, pd.DataFrame])
def test_label_studios_tasks_survive_pandas(flatten):
    works = [[], [annotation("a")], [annotation("b", was_cancelled=True)], [annotation("c")]]
    tasks = [
        {"id": n, "annotations": work, "data": {"text": TEXTS[n]}, "total_annotations": len(work)}
        for n, work in enumerate(works)
    ]
    frame = flatten(tasks)
    frame.to_csv("tasks.csv")
    frame.to_json("tasks.jsonl", orient="records", lines=True)
    frame.to_parquet("tasks.parquet")
    for name in ("tasks.csv", "tasks.jsonl", "tasks.parquet"):
        assert labelled(name) == [("a", TEXTS[1]), ("c", TEXTS[3])]
        assert tagged(name) == [f"a text/B-X about thing {n}" for n in (1, 3)]
        assert texts(Path(name)) == TEXTS[:4]
    own_labels = saved("own.csv", pd.json_normalize(tasks).assign(label=list("wxyz")))
    assert labelled(own_labels, text="data.text") == list(zip("wxyz", TEXTS, strict=False))


def test_prediction_takes_each_brat_document_once(lab):
    lab.write("brat/a.txt", "Ada left\n")
    lab.write("brat/a.ann", "T1\tPER 0 3\tAda\n")
    lab.write("brat/b.txt", "Bo sang\n")
    lab.write("brat/annotation.conf", "[entities]\nPER\n")
    lab.write("brat/README", "A small corpus\n")
    assert input_files(Path("brat")) == [Path("brat/a.txt"), Path("brat/b.txt")]
    assert texts(Path("brat")) == ["Ada left", "Bo sang"]
    assert input_files(Path("brat/*.ann")) == [Path("brat/a.ann")]


@pytest.mark.parametrize("collect", [list, set, frozenset, tuple, np.array])
@pytest.mark.parametrize("a, b", [("tax, misc", "it's"), (3, 7), (0, 1)])
def test_a_frame_may_hold_collections_of_labels(collect, a, b):
    frame = FRAME.assign(label=[collect(labels) for labels in [[a, b], [a], []] * 10])
    lines = LabelledText(labels="multiple").object_lines(frame, "train")
    Path("frame.data").write_bytes(b"".join(lines))
    for path in ("frame.data", saved("frame.csv", frame)):
        source = LabelledText(path=path, labels="multiple")
        assert opened(source).label_counts == {str(a): 20, str(b): 10}
        with pytest.raises(DataError, match="multiple"):
            opened(LabelledText(path=path))


@pytest.mark.parametrize(
    "columns, header", [(["text", "shop"], True), (["text", "shop"], False), (["text"], True)]
)
def test_partitioned_csv_is_neither_class_folders_nor_labelled_by_another_column(
    lab, columns, header
):
    frame = FRAME.assign(shop=["a", "b", "c"] * 10)
    for label, part in frame.groupby("label"):
        content = part[columns].to_csv(index=False, header=header)
        lab.write(f"by_label/label={label}/part-0.csv", content)
    for path in ("by_label", "by_label/*/*.csv"):
        with pytest.raises(DataError, match=r"is partitioned by \['label'\].*as one table"):
            opened(LabelledText(path=path))


@pytest.mark.parametrize("name", ["part-0.jsonl", "part-00000-1f.c000.txt", "000000_0"])
def test_a_partition_may_hold_any_rows(lab, name):
    for label in ("good", "bad"):
        lab.write(f"rows/label={label}/{name}", "one text\nanother text\n")
        lab.write(f"texts/label={label}/partner.txt", f"a {label} text")
    with pytest.raises(DataError, match="is partitioned by"):
        opened(LabelledText(path="rows"))
    assert opened(LabelledText(path="texts")).examples == 2


def test_a_table_in_a_folder_is_not_one_text(lab):
    lab.write("years/2023/reviews.csv", FRAME[:20].to_csv(index=False))
    lab.write("years/2024/reviews.csv", FRAME[20:].to_csv(index=False))
    years = LabelledText(path="years")
    for sources in ([years], [LabelledText(path=saved("train.csv")), years]):
        with pytest.raises(DataError, match=r"reviews.csv one text.*'years/\*\*/\*.csv'"):
            opened(*sources)
    assert opened(LabelledText(path="years/**/*.csv")).label_counts == {"good": 15, "bad": 15}
    assert opened(LabelledText(path="years", allow="folders")).examples == 2


@pytest.mark.parametrize("folder", ["category=Books", "topic=x/more"])
@pytest.mark.parametrize("header", [False, ["stars", "text"]])
def test_a_table_with_its_own_labels_may_lie_in_a_partition(lab, folder, header):
    content = FRAME[["label", "text"]].to_csv(sep="\t", index=False, header=header)
    counts = {"good": 15, "bad": 15}
    lab.write(f"{folder}/reviews.tsv", content)
    assert opened(LabelledText(path=f"{folder}/reviews.tsv")).label_counts == counts

    path = f"{folder}/part-0.tsv"
    lab.write(path, content)
    with pytest.raises(DataError, match="is partitioned by.*allow to 'columns'"):
        opened(LabelledText(path=path))
    for options in ({"allow": "columns"}, {"strict": False}, {"label_column": 0}):
        assert opened(LabelledText(path=path, **options)).label_counts == counts


def test_the_doubt_about_partitions_can_be_lifted_for_parquet_and_folders(lab):
    FRAME.rename(columns={"label": "stars"}).assign(topic="x").to_parquet(
        "shop", partition_cols=["topic"]
    )
    with pytest.raises(DataError, match="is partitioned by"):
        opened(LabelledText(path="shop/*/*"))
    for label in ("good", "bad"):
        lab.write(f"rows/label={label}/page.json", f'"a {label} text"')
    for options in ({"allow": ["columns", "folders"]}, {"strict": False}):
        assert opened(LabelledText(path="shop/*/*", **options)).examples == 30
        assert opened(LabelledText(path="rows", **options)).examples == 2
    assert opened(LabelledText(path="rows", format="folders")).examples == 2


@pytest.mark.parametrize("name", ["part-1.txt", "part-02.txt", "part-00003.txt", "part.4"])
def test_the_parts_of_a_book_are_texts(lab, name):
    for author in ("austen", "dickens"):
        lab.write(f"books/{author}/{name}", f"a text by {author}")
    assert opened(LabelledText(path="books")).label_counts == {"austen": 1, "dickens": 1}
