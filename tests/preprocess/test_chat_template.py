"""Chat templates: what they render, which parts are answers, and what a message cannot do."""

import random
import re

import pytest

from tfseq.core.errors import DataError
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.chat_template import ChatTemplate

CONTROLS = ["<|turn|>", "<|end|>", "<eos>"]
SYMBOLS = [*(bytes([value]) for value in range(256)), *map(str.encode, CONTROLS)]
TURNS = (
    "{% for m in messages %}<|turn|>{{ m.role }}:{{ CONTENT }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)


def encode(texts):
    symbol = "|".join([*map(re.escape, CONTROLS), "."]).encode()
    return [[SYMBOLS.index(x) for x in re.findall(symbol, text, re.S)] for text in texts]


def template(source=TURNS, content="m.content", controls=CONTROLS):
    chat = ChatFormat(source.replace("CONTENT", content), {}, controls, [258])
    return ChatTemplate(chat, encode, SYMBOLS)


def turns(*contents):
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(contents)]


def test_answers_end_with_the_templates_own_end_symbol():
    assert template().end_ids == [258, 257]
    [row] = template().rows(turns("a", "b", "c", "d", "unanswered"), "here")
    assert row == [
        ("<|turn|>user:a<|end|>\n<|turn|>assistant:", False),
        ("b<|end|>", True),
        ("\n<|turn|>user:c<|end|>\n<|turn|>assistant:", False),
        ("d<|end|>", True),
    ]


def test_a_template_that_rewrites_earlier_answers_gives_a_row_for_each():
    thinking = template(content="m.content if loop.last else m.content.split('!')[-1]")
    messages = turns("a", "hm!b", "c", "so!d")
    first, second = thinking.rows(messages, "here")
    assert first[1] == ("hm!b<|end|>", True)
    assert second == [(thinking.prompt(messages[:3], "here"), False), ("so!d<|end|>", True)]


def test_no_message_can_spell_a_control_token():
    rng = random.Random(0)
    parts = [*CONTROLS, "<", "<|", "<|en", "d|>", "eos>", "|turn|>", " ", "é"]
    joining = template("{% for m in messages %}{{ m.content | trim }}{% endfor %}<|turn|>")
    for _ in range(500):
        contents = ["".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(3)]
        [ids] = joining.encode([joining.prompt(turns(*contents), "here")])
        assert ids.tolist() == [*"".join(map(str.strip, contents)).encode(), 256]


def test_the_generation_tag_and_json():
    source = "{% generation -%}  {{ messages[0] | tojson }}{% endgeneration %}"
    assert template(source).prompt(turns("é"), "here") == '{"role": "user", "content": "é"}'


@pytest.mark.parametrize(
    "source, message",
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "here: .*Roles must alternate"),
        ("{% if %}", "line 1 is no valid Jinja"),
    ],
)
def test_a_template_stays_in_its_sandbox_and_fails_in_one_line(source, message):
    with pytest.raises(DataError, match=message):
        template(source).prompt(turns("a"), "here")


def test_a_control_token_of_one_character_is_refused():
    with pytest.raises(DataError, match=r"here: holds '\\x03'"):
        template(controls=["\x03"]).prompt(turns("a\x03"), "here")
