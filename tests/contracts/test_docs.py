"""The reference pages name everything that exists, and their examples run.

Those of extending.md are the classes of the contract suite.
"""

import re

import pytest
from lab import ROOT, TEXT
from small_llamas import write_chat_llama
from small_models import write_model
from sounds import write_recordings

import tfseq
from tfseq.config.settings import NAMES, Settings
from tfseq.core.options import parameters
from tfseq.layers.base import LAYERS
from tfseq.layers.cell import CELLS, Cell
from tfseq.losses.base import LOSSES
from tfseq.network.node import SUPPLIED, Common
from tfseq.returnn.settings import ReturnnSettings
from tfseq.sources.base import SOURCES

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
QUOTED = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", "\n".join(PAGES.values())))))


def shows_default(lines, option, parameter):
    """Whether a line names the option, with its default unless that means off or is stated once."""
    default, named = parameter.default, [line for line in lines if f"`{option}`" in line]
    if not default or default in (parameter.empty, "glorot_uniform", -1):
        return bool(named)
    shown = f"{default:g}" if isinstance(default, float) else str(default)
    return any(shown in line.partition(f"`{option}`")[2] for line in named)


def rows_of(name, *pages):
    """Returns the table rows whose first cell names `name`."""
    lines = "".join(PAGES[ROOT / "docs" / page] for page in pages).splitlines()
    return [line for line in lines if line.startswith("|") and f"`{name}`" in line.split("|")[1]]


def test_every_setting_has_its_row():
    for name in NAMES:
        rows, parameter = rows_of(name, "config.md", "returnn.md"), parameters(Settings)[name]
        own = name not in parameters(ReturnnSettings)
        assert shows_default(rows, name, parameter) if own else rows, name
    assert all(rows_of(name, "network.md") for name in parameters(Common))


@pytest.mark.parametrize("registry", [LAYERS, CELLS, LOSSES, SOURCES])
def test_every_option_stands_with_its_class(registry):
    sections = [part for text in PAGES.values() for part in text.split("\n## ")]
    shared = {*SUPPLIED, *(parameters(Cell) if registry is CELLS else ())}
    for name in registry.names():
        if not (cls := registry.get(name, "")).__module__.startswith("tfseq."):
            continue
        if registry is SOURCES:
            lines = "".join(part for part in sections if f"`{name}`" in part).splitlines()
        else:
            lines = rows_of(name, "network.md")
            for other in re.findall(r"Those of `(\w+)`", "".join(lines)):
                lines += rows_of(other, "network.md")
        assert lines, name
        hidden = {*shared, *getattr(cls, "fixed_options", ())}
        hidden |= {"label_smoothing"} if name == "chain" else set()  # It is refused.
        for option, parameter in parameters(cls).items():
            assert option in hidden or shows_default(lines, option, parameter), (name, option)


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), f"{path.name}: {file}"
            heading = "(?im)^#+ " + anchor.replace("-", "[ -]") + "$"
            assert not anchor or re.search(heading, PAGES[target]), f"{path.name}: {anchor}"


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / page], re.S)


@pytest.mark.slow
def test_the_python_page_runs_and_names_the_whole_api(lab):
    lab.run("configs", "--copy=rhn_small")
    lab.write("my_text.txt", TEXT[:3000])
    for code in examples("python.md"):
        exec(code, {})
    assert lab.steps("runs/rhn_small") == [2]
    assert {*tfseq.__all__, *(x for x in vars(tfseq.Run) if x[0] != "_")} - QUOTED == set()


@pytest.mark.slow
def test_the_keras_page_runs(lab):
    lab.write("my_text.txt", TEXT[:3000] + b"Once upon a time")
    names = {}
    for code in examples("keras.md"):
        exec(code, names)
    assert names["probabilities"].shape == (1, 5, len(names["run"].symbols()))
    assert len(names["found"]["hidden"]) == len(names["tokens"]) == 16


@pytest.mark.slow
def test_the_scikit_learn_page_runs_and_finds_a_wrong_label(lab):
    topics = {"card": "Where is my card", "fee": "Why was there a fee", "pin": "I forgot the pin"}
    rows = [f"{text} {number},{label}" for number in range(20) for label, text in topics.items()]
    rows.insert(30, "Where is my new card,fee")
    lab.write("train.csv", "\n".join(["text,label", *rows]))
    names = {}
    for code in examples("scikit_learn.md"):
        exec(code, names)
    assert names["classifier"].predict(["Where is my card?"]).tolist() == ["card"]
    assert names["scores"].min() > 0.9 and names["search"].best_score_ > 0.9
    first_suspect = names["suspects"].iloc[0]
    assert (first_suspect.name, first_suspect["suggestion"]) == (30, "card")


@pytest.mark.slow
def test_the_page_on_sentence_vectors_searches_and_finds_a_duplicate(lab):
    write_model(lab.folder / "bert", "bert")
    lab.train(f"--config={ROOT}/configs/sentence_vectors.py", pretrained="bert", num_steps=0)
    search, find_duplicates = examples("sentence_vectors.md")
    names = {}
    exec(search, names)
    cosines = names["vectors"] @ names["queries"][0]
    assert names["rows"][0].tolist() == cosines.argsort()[::-1][:2].tolist()
    exec(find_duplicates, names)
    assert ("Where is my card?", "where is my card ?") in names["duplicates"]


@pytest.mark.slow
def test_the_page_on_completions_holds_a_chat(lab):
    write_chat_llama(lab.folder / "llama", max_position_embeddings=256)
    lab.train(f"--config={ROOT}/configs/lm_pretrained.py", pretrained="llama", model="runs/chat")
    names = {}
    exec(*examples("completions.md"), names)
    [answer] = names["run"].generate([names["messages"]], length=20)
    assert names["part"] and answer["text"].endswith(names["part"])


@pytest.mark.slow
def test_the_speech_page_transcribes_a_file_and_samples(lab):
    write_recordings(lab.folder / "train.tsv", 12)
    lab.write("hello.wav", (lab.folder / "audio/train-0.wav").read_bytes())
    lab.train(f"--config={ROOT}/configs/speech.py", train__path="train.tsv", units=4, num_steps=1)
    names = {}
    exec(*examples("speech.md"), names)
    assert names["answer"]["name"] == "texts[1]" and names["answer"]["texts"]


def test_the_page_on_arrays_writes_a_file_that_trains(lab):
    exec(*examples("arrays.md"), {})
    config = f"--config={ROOT}/configs/ctc.py"
    files = {"train__files": "train.npz", "dev__files": "train.npz"}
    assert "[B, T, 4]" in lab.train(config, "--dry_run", **files).out.decode()

    small = dict(model="run", units=16, num_layers=1, dropout=0.0)
    lab.train(config, num_steps=100, eval_steps=100, learning_rate=0.05, **small, **files)
    [dev] = lab.metrics("dev")
    assert dev["count"] == 6  # The page's labels, all of which it has learned by heart.
    assert dev["error"] == 0
