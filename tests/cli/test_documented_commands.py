"""The manual's commands run on tiny data, and so does every shipped config."""

import dataclasses
import io
import itertools
import json
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
import pytest
import soundfile
from conll import CONLLU
from lab import COMMANDS, ROOT, TEXT
from shipped import SMALLER
from small_llamas import write_chat_llama
from small_models import write_model
from small_t5 import write_t5
from sounds import spoken, write_recordings, write_whisper
from suites import slow_except
from tiny import recordings, write_hdf

import tfseq
from tfseq.cli.command import Command


def label_studio_task(text, label):
    value = {"choices": [label]}
    result = {"from_name": "kind", "to_name": "text", "type": "choices", "value": value}
    return {"data": {"text": text}, "annotations": [{"result": [result]}]}


def chat(number):
    return [{"role": "user", "content": f"is it {number}"}, {"role": "assistant", "content": "yes"}]


CONTENTS = {
    ".json": json.dumps(
        [label_studio_task(f"{x} text{'!' * n}", x) for n in range(9) for x in ("a", "b")]
    ),
    ".txt": TEXT[:3000],
    ".csv": "text,label\n"
    + "".join(f"one text{'!' * n},a\nand another{'!' * n},b\n" for n in range(9)),
    ".jsonl": "".join(json.dumps({"messages": chat(n)}) + "\n" for n in range(12)),
    ".tsv": "one text\tein Text\nand more\tund mehr\n",
    ".en": "one text\nand more\n",
    ".de": "ein Text\nund mehr\n",
    ".conllu": CONLLU + "\n" + re.sub(r"(?m)^1\t", "1\tre", CONLLU),  # Two sentences for each tag.
    ".conll": "Ada\tB-PERSON\nLovelace\tI-PERSON\nwrote\tO\n\nShe\tO\nwrote\tO\n\nSo\tO\n",
}
PAIRS = "question,answer\n" + "".join(f"is it {n},it is {n}\n" for n in range(30))
TAGS = {"ADP", "DET", "NUM", "SYM", "X", "B-PERSON", "I-PERSON", "O"}  # Those of the files above.
UPOS = 3  # The column of CoNLL-U that holds the tag.
RECORDINGS = 9


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    lines = (line for line in blocks.splitlines() if "tfseq-" in line)
    return [shlex.split(line, comments=True) for line in lines]


PAGES = {p.stem: commands(p) for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if commands(p)}


def test_every_shipped_config_has_a_documented_command():
    named = {word for page in PAGES.values() for words in page for word in words}
    assert {f"configs/{path.name}" for path in ROOT.glob("configs/*.py")} - named == set()


@dataclasses.dataclass
class Invocation:
    name: str  # Such as "train".
    flags: list
    stdin: bytes

    def value(self, flag):
        """Returns the word after a flag, or None if the flag is absent."""
        if flag not in self.flags:
            return None
        return self.flags[self.flags.index(flag) + 1]

    def loads_a_run(self):
        return any(word.startswith("load=") for word in self.flags)

    def smaller_settings(self):
        return SMALLER.get(Path(self.value("--config")).stem, {})


def write_project(lab):
    shutil.copytree(ROOT / "configs", "configs")
    lab.write("data/enwik8", TEXT[:3000])
    for family in ("bert", "gpt2"):
        write_model(lab.folder / family, family)
    write_chat_llama(lab.folder / "llama", max_position_embeddings=256)
    write_t5(lab.folder / "t5", is_flan=False)
    write_whisper(lab.folder / "whisper")


def prepare(lab, words):
    """Writes the files that a command line names, and resolves its pipe and redirections."""
    for flag, word in itertools.pairwise(["", *words]):
        path = Path(word.rpartition("=")[2])
        if flag in ("--report", "--output"):  # The command writes it.
            continue
        if flag == "--input" and "--keep" in words:
            lab.write(path, "id,text\n7,one text\n8,and another\n")
        elif path.name == "pairs.csv":
            lab.write(path, PAIRS)
        elif path.name == "recordings.tsv":
            write_recordings(path, 20)
        elif path.suffix == ".wav":
            soundfile.write(path, spoken("ab"), 8000)
        elif path.suffix in CONTENTS:
            lab.write(path, CONTENTS[path.suffix])
        elif path.suffix == ".hdf":
            write_hdf(path, *recordings(RECORDINGS, 0))
    stdin = b""
    if words[0] == "echo":
        stdin = f"{words[1]}\n".encode()
        words = words[3:]
    if "<" in words:
        redirection = words.index("<")
        stdin = Path(words[redirection + 1]).read_bytes()
        words = words[:redirection]
    return Invocation(words[0].removeprefix("tfseq-"), words[1:], stdin)


def assert_quiet(log, command):
    log = re.sub("warning: .* cut .*", "", log)  # Tiny models have few positions.
    assert "warning" not in log and "no effect" not in log, command


def check_training(lab, command):
    settings = command.smaller_settings()
    takes_the_model_as_it_is = "num_steps=0" in command.flags
    takes_the_model_as_it_is |= command.flags == ["--config", "configs/gpt2.py"]
    takes_the_model_as_it_is |= command.flags == ["--config", "configs/speech_pretrained.py"]
    if takes_the_model_as_it_is:
        result = lab.train(*command.flags, **settings)
        assert "finished at step 0" in result.log
    else:
        result = lab.train(*command.flags, num_steps=2, **settings)
        assert "finished at step 2" in result.log
        model = re.search("run directory: (.*)", result.log)[1]
        assert lab.metrics("dev", model)[0]["score"] > 0
    assert_quiet(result.log, command)
    assert not result.wide_lines()


def check_classes(command, lines):
    assert len(lines) == len(command.stdin.splitlines())
    for line in lines:
        if "--vectors" in command.flags:
            vector = np.array(line.split(), float)
            assert len(vector) == len(lines[0].split()) > 1
            assert np.isfinite(vector).all() and vector.any()
        elif "--top_k" in command.flags:  # Both classes, each with its probability.
            cells = line.split("\t")
            first, second = map(float, cells[1::2])
            assert sorted(cells[::2]) == ["a", "b"]
            assert first >= second and first + second == pytest.approx(1, abs=1e-4)
        elif "--explain" in command.flags:
            label, explanation = line.split("\t")
            assert label in ("a", "b")
            for word in re.findall(r"(\S+) [-+]\d", explanation):
                assert word in command.stdin.decode()
        elif any(word.startswith("abstain_") for word in command.flags):
            assert line in ("a", "b", "")
        else:
            assert line in ("a", "b")


def check_vectors(command, lines):
    vectors = np.array([line.split() for line in lines], float)
    assert len(vectors) == len(command.stdin.splitlines())
    assert np.isfinite(vectors).all() and vectors.any(axis=1).all()


def has_learned_answers(model):
    return json.loads(Path(model, "config.json").read_text())["train"]["class"] == "Completions"


def check_language_model(command, lines):
    if "--score" in command.flags:
        rows = [line.split("\t", 1) for line in lines]
        assert [text for _, text in rows] == command.stdin.decode().splitlines()
        assert all(-np.inf < float(score) < 0 for score, _ in rows)
    elif "--input" in command.flags:
        prompts = Path(command.value("--input")).read_text().splitlines()
        assert len(lines) == len(prompts)
    elif "--chat" in command.flags or has_learned_answers(command.value("--model")):
        options = {"chat": True, "length": int(command.value("--length") or 300)}
        run = tfseq.load_run(command.value("--model"))
        [answer] = run.generate([command.value("--prompt")], **options)
        assert "\n".join(lines) == answer["text"]
    else:
        prompt = command.value("--prompt")
        text = "\n".join(lines)
        assert text.startswith(prompt) and len(text) > len(prompt)


def check_tags(command, lines):
    text = command.stdin.decode()
    if "--jsonl" in command.flags:
        for line, sentence in zip(lines, text.splitlines(), strict=True):
            answer = json.loads(line)
            assert "".join(answer["tokens"]) == "".join(sentence.split())
            assert len(answer["tags"]) == len(answer["tokens"])
            assert set(answer["tags"]) <= TAGS
    elif text == CONTENTS[".conllu"]:  # It comes back with only its labels changed.
        for line, original in zip(lines, text.splitlines(), strict=True):
            cells = line.split("\t")
            expected = original.split("\t")
            if expected[0].isdigit():
                assert cells[UPOS] in TAGS
                expected[UPOS] = cells[UPOS]
            assert cells == expected
    else:
        rows = [line.split("\t") for line in lines if line]
        assert [row[0] for row in rows] == text.split()
        assert all(tag in TAGS and 0 < float(probability) <= 1 for _, tag, probability in rows)


def check_filled_words(command, lines):
    [line] = lines
    for word, original in zip(line.split(), command.stdin.decode().split(), strict=True):
        if original == "<mask>":
            assert word.lower() in TEXT.decode().lower()
        else:
            assert word == original


def check_translations(command, lines):
    """Its subwords can spell any bytes, so the text is compared with the API's."""
    sources = command.stdin.decode().splitlines()
    run = tfseq.load_run(command.value("--model"))
    if "--score" in command.flags:
        rows = [line.split("\t", 1) for line in lines]
        assert [pair for _, pair in rows] == sources
        expected = [x["log_prob"] for x in run.score([pair.split("\t") for pair in sources])]
        assert [float(log_prob) for log_prob, _ in rows] == pytest.approx(expected)
        return
    options = {}
    if "--seed" in command.flags:
        options = {"temperature": float(command.value("--temperature")), "seed": 1}
    answers = run.predict(sources, **options)
    assert lines == [answer["translation"] for answer in answers]


def check_recognized_labels(command, lines):
    assert len(lines) == RECORDINGS
    for line in lines:
        assert set(json.loads(line)["labels"]) <= set("abc")


def check_transcripts(command, lines):
    [answer] = tfseq.load_run(command.value("--model")).predict(command.value("--input"))
    assert lines == [answer["text"]]


# Two updates teach a model nothing, so these check that each input gets an answer of its kind.
PREDICTION_CHECKS = {
    "classifier": check_classes,
    "language_model": check_language_model,
    "sentence_vectors": check_vectors,
    "tagger": check_tags,
    "masked_words": check_filled_words,
    "translator": check_translations,
    "speech": check_transcripts,
    "generic": check_recognized_labels,
}


def check_other_command(lab, command):
    with mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(command.stdin)))):
        result = lab.run(command.name, *command.flags)
    assert_quiet(result.log, command)
    if command.name == "predict" and "--output" in command.flags:
        answers = pandas.read_csv(command.value("--output"))
        assert answers["id"].tolist() == [7, 8] and set(answers["label"]) <= {"a", "b"}
        return
    lines = result.out.decode(errors="replace").split("\n")[:-1]
    assert lines
    if command.name == "predict":
        description = json.loads(Path(command.value("--model"), "task.json").read_text())
        PREDICTION_CHECKS[description["task"]](command, lines)
    elif command.name == "eval":
        metrics = json.loads(result.out)
        assert metrics["count"] > 0 and 0 < metrics["score"] < np.inf
    elif command.name == "export":
        assert lines == [f"{command.value('--output')}/1"]
        weights = {None: "saved_model.pb", "litert": "model.tflite", "transformers": "config.json"}
        assert Path(lines[0], weights[command.value("--format")]).is_file()


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_pages_flags_exist(lab, page):
    parse_and_run = Command.run

    def only_parse(self, action, argv):
        return parse_and_run(self, lambda flags: None, argv)

    with mock.patch.object(Command, "run", only_parse):
        for words in PAGES[page]:
            command = prepare(lab, words)
            assert COMMANDS[command.name].main(command.flags) == 0, command


@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"README"}))
def test_a_pages_trainings_pass_a_dry_run(lab, page):
    write_project(lab)
    for words in PAGES[page]:
        command = prepare(lab, words)
        if command.name == "train" and not command.loads_a_run():
            result = lab.train(*command.flags, "--dry_run", **command.smaller_settings())
            assert b"output" in result.out
            assert not result.wide_lines()
            assert_quiet(result.log, command)


@pytest.mark.parametrize("page", slow_except(sorted(PAGES), "README"))
@pytest.mark.grappler
def test_a_pages_commands_run_cleanly(lab, page):
    write_project(lab)
    for words in PAGES[page]:
        command = prepare(lab, words)
        if command.name == "train" and "--dry_run" not in command.flags:
            check_training(lab, command)
        elif command.name != "serve":  # It never ends. tests/server starts and asks it.
            check_other_command(lab, command)
    if page == "tutorial":
        serve, layer = re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S
        )
        exec(serve, found := {})
        assert found["answer"]["label"].numpy()[0] in (b"a", b"b")
        lab.write("own.py", Path("configs/rhn_small.py").read_text() + layer)
        lab.train("--config=own.py", data="book.txt", model="own", num_steps=1)
        assert "gated/W" in lab.weights("own")


@pytest.mark.parametrize(
    "name, size",
    [("rhn", "10,497,445"), ("rhn_paper_enwik8", "45,994,730"), ("rhn_paper_ptb", "23,482,400")],
)
def test_published_configs_have_the_published_size(lab, name, size):
    lab.write("data/enwik8", TEXT[:3000])
    for split in ("train", "valid"):
        lab.write(f"data/ptb.{split}.txt", " ".join(map(str, range(9998))))
    table = lab.train(f"--config={ROOT}/configs/{name}.py", "--dry_run").out.decode()
    assert table.split()[-1] == size
