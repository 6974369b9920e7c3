"""Completions: their draws, their ends, their batches, and training on answers alone."""

import io
import json
import lzma
import random
import sys
from unittest import mock

import jinja2
import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT
from scipy.special import softmax
from small_llamas import CONTROLS, END, PIECES, START, TURN, next_log_probs, write_chat_llama
from small_models import pieces_of

import tfseq
from tfseq.answers.generation import Continuation, Ending, Generator, Spelling
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.philox import stateless_uniform
from tfseq.network.draws import Control, draw_by_race, draw_by_rank
from tfseq.network.sampling import Controls, drawer
from tfseq.preprocess.context import Context
from tfseq.pretrained.tokenizers.byte_bpe import SPELLING

BYTES = Spelling([bytes([value]) for value in range(256)])
CONFIG = f"--config={ROOT}/configs/lm_pretrained.py"


@pytest.mark.parametrize("seed", [(0, 0), (7, 3), (-5, 0), (2**62 + 1, 2**40)])
def test_uniform_numbers_are_those_of_tensorflow(seed):
    expected = tf.random.stateless_uniform([11], tf.constant(seed, tf.int64), alg="philox")
    np.testing.assert_array_equal(stateless_uniform(11, seed), expected)


@pytest.mark.parametrize("control", [(0, 0, 1), (1, 0, 1), (0.7, 9, 1), (2, 0, 0.9), (1, 400, 0.5)])
def test_a_draw_by_rank_is_that_of_the_graph(control):
    rng = np.random.default_rng(0)
    logits = np.float32(rng.normal(size=(40, 700)).round(1))  # Many are equal.
    numbers = rng.random((40, 1))
    types = (np.float32, np.int32, np.float32)
    controls = Controls(
        *(tf.constant(np.full(40, x, t)) for x, t in zip(control, types, strict=True))
    )
    expected = drawer(700, controls)(logits, numbers).numpy().tolist()
    rows = zip(logits, numbers[:, 0], strict=True)
    assert [draw_by_rank(row, Control(*control), u) for row, u in rows] == expected


def test_a_race_has_the_distribution_of_the_kept_symbols():
    logits = np.float32([0, 2, 1, -1, 1.5])
    rng = np.random.default_rng(0)
    for control, kept in [(Control(2), range(5)), (Control(1, 4, 0.8), [1, 2, 4])]:
        drawn = [draw_by_race(logits, control, rng) for _ in range(4000)]
        expected = np.zeros(5)
        expected[kept] = softmax(logits[kept] / control.temperature)
        np.testing.assert_allclose(np.bincount(drawn, minlength=5) / 4000, expected, atol=0.03)


class Summing:
    """A model whose next symbol is a hash of all that it has read, which it keeps in a cache."""

    may_pad = True

    def start(self, rows):
        return {"cache": np.zeros((rows, 0), int)}

    def read(self, ids, lengths, state):
        rows = zip(state["cache"], ids, lengths, strict=True)
        return {"cache": np.array([np.r_[0 * x[n:], old, x[:n]] for old, x, n in rows])}

    def step(self, ids, state):
        cache = np.c_[state["cache"], ids]
        return np.eye(256)[[following(row) for row in cache]], {"cache": cache}

    def state_bytes(self, steps):
        return 1 << 26


def following(ids):
    return 1 + int(np.arange(len(ids), 0, -1) @ ids) % 250


@pytest.mark.parametrize("context", [Context(9), Context(9, 7), Context(9, 6, framed=False)])
def test_rows_of_a_batch_see_just_their_own_windows(context):
    rng = np.random.default_rng(0)
    prompts = [rng.integers(1, 250, size) for size in (0, 1, 300, 5, 6, 7, 128, 129, 130, 2)]
    endings = [Ending(int(rng.integers(25)), end_ids=range(10)) for _ in prompts]
    rows = [Continuation(x, np.argmax, BYTES, y) for x, y in zip(prompts, endings, strict=True)]
    Generator(Summing(), context).finish(rows)
    for prompt, ending, row in zip(prompts, endings, rows, strict=True):
        ids = prompt.tolist()
        reason = "length"
        for _ in range(ending.length):
            seen = ids
            while context.window and len(seen) > 6:
                seen = seen[3:]
            symbol = following([9, *seen] if context.framed or not seen else seen)
            if symbol < 10:
                reason = "end"
                break
            ids.append(symbol)
        assert (list(row.text), row.finish_reason) == (ids[len(prompt) :], reason)


def test_a_stream_holds_back_what_may_become_a_stop_string():
    rng = random.Random(0)
    pieces = [b"a", b"b", b"ab", b"ba\xc3", b"\xa9", b"bbb"]
    for _ in range(300):
        ids = rng.choices(range(len(pieces)), k=8)
        stops = [bytes(rng.choices(b"ab", k=rng.randint(2, 5))) for _ in range(2)]
        script = iter(ids)
        ending = Ending(8, stop_strings=stops)
        row = Continuation(np.zeros(0, int), lambda _, x=script: next(x), Spelling(pieces), ending)
        streamed = "".join(Generator(Summing(), Context(9)).stream(row))
        text = b""
        for number in ids:
            text += pieces[number]
            if places := [text.index(stop) for stop in stops if stop in text]:
                text = text[: min(places)]
                break
        assert (bytes(row.text), streamed) == (text, text.decode(errors="replace"))


def spelled(ids):
    byte_of = {letter: byte for byte, letter in SPELLING.items()}
    text = bytes(byte_of[letter] for number in ids for letter in [*PIECES, *CONTROLS][number])
    return text.decode(errors="replace")


def turn(role, text):
    return [TURN, *pieces_of("gpt2", f"{role}\n{text}"), END, *pieces_of("gpt2", "\n")]


def asked(text):
    return [START, *turn("user", text), TURN, *pieces_of("gpt2", "assistant\n")]


def test_a_chat_follows_the_equations_and_its_loss_is_on_the_answers(lab):
    tensors = write_chat_llama(lab.folder / "source")
    lab.train(CONFIG, model="run", pretrained="source", answers=True, num_steps=0)
    run = tfseq.load_run("run")
    prompts = ["the cat", "a", "the old dog sees"]
    expected = []
    for prompt in prompts:
        ids = asked(prompt)
        for _ in range(6):
            ids.append(int(next_log_probs(tensors, ids)[-1].argmax()))
        expected.append({"text": spelled(ids[-6:]), "finish_reason": "length"})
    assert run.generate(prompts, length=6) == expected
    conversation = [{"role": "user", "content": prompts[0]}]
    assert "".join(run.stream(conversation, length=6)) == expected[0]["text"]
    drawn = run.generate(prompts, length=9, seed=3)
    assert drawn == run.generate(prompts[::-1], 1, length=9, seed=3)[::-1]
    assert drawn != run.generate(prompts, length=9, seed=4)
    assert run.predict(prompts, length=6) == expected
    assert run.predict(lab.write("prompts.txt", "\n".join(prompts)), length=6) == expected
    at_random = run.generate(prompts, length=6, temperature=1)
    assert run.generate(prompts, length=6, seed=0) == at_random != expected
    assert run.generate(prompts, length=6, top_p=1) == at_random
    room = 64 - len(asked("b" * 43))
    assert run.generate(["b" * 43]) == run.generate(["b" * 43], length=room + 1)
    assert run.generate(["b" * 43]) != run.generate(["b" * 43], length=room)
    with pytest.raises(DataError, match=r"texts\[1\]: has 1.. pieces, and the model sees 63"):
        run.generate(["a", "b" * 99])

    pairs = [("the cat", "sat"), ("a", "the dog, the cat")]
    losses = []
    for prompt, completion in pairs:
        answer = [*pieces_of("gpt2", completion), END]
        log_probs = next_log_probs(tensors, asked(prompt) + answer[:-1])[-len(answer) :]
        losses += list(-log_probs[np.arange(len(answer)), answer])
    metrics = run.evaluate(pairs)
    assert metrics["count"] == len(losses)
    assert metrics["score"] == pytest.approx(np.mean(losses), abs=1e-5)
    num_bytes = sum(len(completion) + 1 for _, completion in pairs)
    assert metrics["bits_per_byte"] == pytest.approx(sum(losses) / num_bytes / np.log(2), abs=1e-5)


@pytest.mark.slow
def test_a_start_symbol_begins_every_text_window_and_chunk(lab):
    tensors = write_chat_llama(lab.folder / "source")
    lab.train(CONFIG, model="run", pretrained="source", pretrained_opts__context=9)
    run = tfseq.load_run("run")
    text = "the old dog sees his cat run"
    ids = pieces_of("gpt2", text)

    def after(ids):
        while len(ids) > 8:
            ids = ids[4:]
        return next_log_probs(tensors, [START, *ids])[-1]

    whole, empty = run.score([text, ""])
    expected = [after(ids[:n])[ids[n]] for n in range(len(ids))]
    np.testing.assert_allclose(whole["token_log_probs"], expected, atol=2e-5)
    assert empty["log_prob"] == 0
    for drawn in ([], ids[:5]):
        prompt = spelled(drawn)
        for _ in range(14):
            drawn = [*drawn, int(after(drawn).argmax())]
        assert run.sample(prompt, 14, temperature=0) == spelled(drawn)
        [completion] = run.generate([prompt], length=14)
        assert prompt + completion["text"] == spelled(drawn)

    log = lab.run("predict", "--model=run", "--generate", "--prompt=a", "--length=14").log
    assert "its window slid on by 4" in log

    chunks = [ids[first : first + 9] for first in range(0, len(ids), 9)]
    total = sum(next_log_probs(tensors, [START, *x[:-1]])[range(len(x)), x].sum() for x in chunks)
    metrics = run.evaluate(lab.write("one.txt", text))
    assert metrics["score"] == pytest.approx(-total / len(ids), abs=1e-5)
    request = {"text": np.array(["the", ""], object)}
    [started] = lab.serve(lab.export("--model=run"), ("start", request))
    expected = [after(pieces_of("gpt2", "the")), after([])]
    np.testing.assert_allclose(started["log_probs"], expected, atol=2e-5)


@pytest.mark.slow
def test_adapters_and_their_chat_format_outlive_their_run(lab):
    write_chat_llama(lab.folder / "source")
    (lab.folder / "source/generation_config.json").unlink()
    template = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
    lab.write("template.jinja", template)
    rows = "".join(json.dumps({"prompt": f"q{n}", "completion": "yes"}) + "\n" for n in range(30))
    lab.write("data.ndjson.xz", lzma.compress(rows.encode()))
    settings = dict(pretrained="source", train__path="data.ndjson.xz", eval_at_start=False)
    settings["train__chat_template"] = "template.jinja"
    lab.train(CONFIG, model="run", num_steps=5, learning_rate=0.01, **settings)
    [dev] = lab.metrics("dev")
    assert dev["bits_per_byte"] == pytest.approx(dev["score"] / np.log(2))  # Each piece is a byte.

    folder = lab.export("--model=run", "--format=transformers")
    assert END in json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    written = jinja2.Template((folder / "chat_template.jinja").read_text(), trim_blocks=True)
    assert written.render(bos_token="<s>", messages=[{"content": "a"}]) == "<s>a<|end|>"

    for rank in (None, 2):
        options = dict(model=f"rank{rank}", load="run", pretrained_opts__lora=rank, num_steps=0)
        lab.train(CONFIG, **options, **settings)
        metrics = tfseq.load_run(f"rank{rank}").evaluate(lab.folder / "data.ndjson.xz")
        expected = tfseq.load_run("run").evaluate(lab.folder / "data.ndjson.xz")
        assert metrics["score"] == pytest.approx(expected["score"], abs=1e-4)


def test_data_that_would_not_be_learned_is_refused(lab):
    write_chat_llama(lab.folder / "source")
    config = tfseq.load_config("lm_pretrained", {"pretrained": "source"})
    with pytest.raises(ConfigError, match="num_steps: is 0 in this config"):
        tfseq.train(config, data={"train": ["some text"]})
    config = tfseq.load_config("lm_pretrained", {"pretrained": "source", "num_steps": None})
    assert config.num_steps is None and config.pretrained_opts["lora"] == 8
    lab.write("chats.jsonl", '{"messages": [{"role": "user", "content": "a"}]}\n' * 9)
    assert "`Completions`" in lab.refusal("train", CONFIG, pretrained="source", data="chats.jsonl")


def test_a_score_leaves_out_no_long_conversation_unless_that_is_allowed(lab):
    write_chat_llama(lab.folder / "source")
    short = [f"q{n},yes" for n in range(20)]
    path = lab.write("rows.csv", "\n".join(["prompt,completion", *short, "b" * 99 + ",yes"]))
    settings = dict(model="run", pretrained="source", train__path="rows.csv", num_steps=0)
    problem = "1 of 21 sequences have more than the model's"
    assert problem in lab.refusal("train", CONFIG, dev__path="rows.csv", **settings)
    assert problem in lab.train(CONFIG, **settings).log

    run = tfseq.load_run("run")
    assert run.evaluate()["count"] == 2 * len("yes.")  # A tenth of those that fit is held out.
    with pytest.raises(DataError, match=f"{problem}.* set dev.allow to 'too_long'"):
        run.evaluate(path)
    allowed = tfseq.load_run("run", overrides={"dev.allow": "too_long"})
    assert allowed.evaluate(path)["count"] == 20 * len("yes.")


@pytest.mark.slow
def test_a_model_learns_to_answer_from_scratch(lab):
    words = ["cat", "dog", "bird", "fish"]
    rows = [
        f"{number},is {number} a {words[number % 4]},{words[number % 4]}s\n"
        for number in range(200)
    ]
    lab.write("pairs.csv", "id,question,answer\n" + "".join(rows))
    config = f"--config={ROOT}/configs/lm_completions.py"
    settings = dict(model="run", width=32, network__blocks__num_layers=1, num_steps=150)
    result = lab.train(config, train__path="pairs.csv", learning_rate=0.02, **settings)
    assert "prompt in 'question', completion in 'answer'" in result.log
    assert lab.predict("--model=run", "--prompt=is 500 a fish") == [b"fishs"]
    lines = lab.predict("--model=run", "--input=pairs.csv", "--keep=answer", "--jsonl")
    answers = list(map(json.loads, lines))
    assert len(answers) == 200
    assert all(x["text"] == x["answer"] and x["finish_reason"] == "end" for x in answers)
    piped = io.TextIOWrapper(io.BufferedReader(io.BytesIO(b'{"question": "is 3 a dog"}\n' * 2)))
    with mock.patch("sys.stdin", piped):
        assert lab.predict("--model=run") == [b"dogs"] * 2
    run = tfseq.load_run("run")
    assert run.generate(["is 1 a bird"], stop="rd") == [{"text": "bi", "finish_reason": "stop"}]


@pytest.mark.slow
def test_a_terminal_gets_the_same_sample_in_parts_and_a_stop_string_cuts_it(lab):
    lab.train(num_steps=20)
    flags = ["--prompt=The ", "--length=40", "--top_k=8"]
    whole = lab.run("predict", *flags).out
    with mock.patch.object(sys.stdout, "isatty", lambda: True):
        assert lab.run("predict", *flags).out == whole
    run = tfseq.load_run("run")
    [completion] = run.generate(["The "], length=40, temperature=0)
    assert "The " + completion["text"] == run.sample("The ", 40, temperature=0)
    stop = whole[20:22]
    cut = lab.run("predict", *flags, f"--stop={stop.decode()}").out
    assert cut == whole[: whole.index(stop, 4)] + b"\n"

    assert "needs --score, or --generate" in lab.refusal("predict", "--input=text.txt")
    with pytest.raises(ConfigError, match="chat: needs a chat template"):
        run.generate(["a"], chat=True)
    with pytest.raises(ConfigError, match="stop.* is empty"):
        run.generate(["a"], stop="")
