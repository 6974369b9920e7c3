"""Prompts, completions and conversations, as data sets and spreadsheets hold them."""

import json

import pytest

from tfseq.core.errors import DataError
from tfseq.formats.conversation_file import ConversationFile
from tfseq.formats.conversation_keys import Wanted
from tfseq.formats.text import TextFile

ASKED = {"role": "user", "content": "Why, then?"}
ANSWERED = {"role": "assistant", "content": "So.\nIt is."}
SYSTEM = {"role": "system", "content": "Be brief."}
PAIR = '"Why, then?","So.\nIt is."\n'


def read(tmp_path, content, answered=True, **columns):
    """Returns the first conversation, without weights. `content` is a text or one record."""
    path = tmp_path / "data"
    path.write_text(content if isinstance(content, str) else json.dumps(content) + "\n", newline="")
    file = ConversationFile(TextFile(path, "utf-8"), Wanted(answered, **columns))
    assert file.about()
    (_, messages), *_ = file.rows()
    return [{key: message[key] for key in ("role", "content")} for message in messages]


@pytest.mark.parametrize(
    "content",
    [
        "prompt,completion\n" + PAIR,
        "\ufeffid;Answer;Question\r\n" + '7;"So.\r\nIt is.";Why, then?\r\n',
        PAIR,
        {"input": "Why, then?", "output": "So.\nIt is.", "source_id": 3},
        {"instruction": "Why, then?", "input": "", "output": "So.\nIt is."},
        {"english": "Why, then?", "other": "So.\nIt is."},
        ["Why, then?", "So.\nIt is."],
        json.dumps([[ASKED, ANSWERED]], indent=1),
        {"prompt": "Why, then?", "messages": [ASKED, ANSWERED]},
        {"source": "s", "problem": "Why?", "solution": "So.", "messages": [ASKED, ANSWERED]},
        {"messages": [ASKED], "response": "So.\nIt is.", "tools": "[]"},
        "user,assistant\n" + PAIR,
        {"prompt": [ASKED], "completion": [ANSWERED]},
        {
            "conversations": [
                {"from": "human", "value": "Why, then?"},
                {"from": "gpt", "value": [{"type": "text", "text": "So.\nIt is."}]},
            ]
        },
        'id,messages\n1,"' + json.dumps([ASKED, ANSWERED]).replace('"', '""') + '"\n',
    ],
)
def test_each_layout_gives_the_same_conversation(tmp_path, content):
    assert read(tmp_path, content) == [ASKED, ANSWERED]
    assert read(tmp_path, content, answered=False) == [ASKED]


def test_a_system_message_a_context_and_set_columns(tmp_path):
    record = {"system": "Be brief.", "instruction": "Why,", "context": "then?", "response": 7}
    asked = {"role": "user", "content": "Why,\n\nthen?"}
    assert read(tmp_path, record) == [SYSTEM, asked, {"role": "assistant", "content": "7"}]
    record = {"instruction": "a", "input": "b", "context": "c", "output": "d"}
    contents = [x["content"] for x in read(tmp_path, record | {"history": [["e", "f"]]})]
    assert contents == ["e", "f", "a\n\nb\n\nc", "d"]
    record = {"prompt": "Why, then?", "rejected": "No.", "chosen": "So.\nIt is."}
    assert read(tmp_path, record, completion="chosen") == [ASKED, ANSWERED]


@pytest.mark.parametrize(
    "content, message",
    [
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, "set `prompt_column` and"),
        ({"text": "a"}, "train on running text"),
        (ASKED, "is a single message"),
        ({"messages": [ASKED]}, "data:1: has no message of the role 'assistant'"),
        ({"messages": [ASKED, {"role": "asistant", "content": "a"}]}, "did you mean 'assistant'"),
        ({"messages": [ASKED, {"role": "assistant"}]}, "message 2 is"),
        ({"messages": [ASKED, ANSWERED | {"tool_calls": [{}]}]}, "has 'tool_calls'"),
        ({"messages": [ASKED, ANSWERED], "tools": '[{"name": "f"}]'}, "has 'tools'"),
        ("user,text,reply\nbob,how are you,fine\n", "cannot tell the prompt"),
        ({"source": "wiki", "text": "a", "target": "b"}, "cannot tell the prompt"),
        (
            '{"question": "a", "answer": "b", "topic": "c"}\n{"question": "d", "topic": "e"}\n',
            "data:2: lacks 'answer'",
        ),
        ({"messages": "hello"}, "give a JSON list"),
        ("prompt,completion\na,b\nc,\n", "data:3: has an empty answer"),
        ("prompt,completion\n", "holds no examples"),
    ],
)
def test_what_cannot_be_learned_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)
