"""The server, through real requests on the loopback interface."""

import asyncio
import base64
import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
import tensorflow as tf
import uvicorn
from tiny import CASES

from tfseq.cli import serve
from tfseq.core.errors import DataError
from tfseq.lite.server.app import make_app
from tfseq.lite.server.batcher import Batcher
from tfseq.lite.server.limits import Limits
from tfseq.lite.server.saved_model import load_signatures

PREDICT = "/v1/models/tfseq:predict"


def spec(dtype, *shape):
    return SimpleNamespace(dtype=dtype, shape=(None, *shape))


class Words:
    """Splits texts, and pads them as a tagger does."""

    inputs = {"text": spec(object)}

    def __init__(self):
        self.batch_sizes = []

    def __call__(self, text):
        self.batch_sizes.append(len(text))
        if b"refuse" in text.tolist():
            raise DataError("text", "is too long")
        if b"crash" in text.tolist():
            raise ZeroDivisionError("a private detail")
        rows = [row.split() for row in text]
        width = max(1, *map(len, rows))
        tags = np.array([row + [b""] * (width - len(row)) for row in rows], object)
        return {"tags": tags, "length": np.int32([len(row) for row in rows])}


class Repeat:
    inputs = {"text": spec(object), "times": spec(np.int32), "state": spec(np.float32, 2)}

    def __call__(self, text, times, state):
        return {"text_bytes": text * times}


class Overflow:
    inputs = {"state": spec(np.float32, 10_000)}

    def __call__(self, state):
        return {"state": np.full_like(state, np.nan)}


def ask(port, body=None, path=PREDICT, **options):
    if not isinstance(body, bytes | None) and not options:
        body = json.dumps(body).encode()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as client:
        client.request("GET" if body is None else "POST", path, body, **options)
        response = client.getresponse()
        return response.status, json.loads(response.read())


@pytest.fixture(scope="module")
def port():
    signatures = {"serving_default": Words(), "repeat": Repeat()}
    signatures["sample"] = SimpleNamespace(inputs={"length": spec(np.int32)})
    signatures["start"] = Words()
    signatures["step"] = Overflow()
    app = make_app(
        signatures, "7", Limits(max_rows=4, max_bytes=300_000, max_symbols=9, batch_size=32)
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


def test_rows_and_columns_are_answered_in_their_own_layout(port):
    rows = [{"tags": ["a", "é"], "length": 2}, {"tags": ["c", ""], "length": 1}]
    for instances in (["a é", "c"], [{"text": "a é"}, {"b64": "Yw=="}]):
        assert ask(port, {"instances": instances}) == (200, {"predictions": rows})
    columns = {"tags": [["a", "é"], ["c", ""]], "length": [2, 1]}
    for inputs in (["a é", "c"], {"text": ["a é", "c"]}):
        assert ask(port, {"inputs": inputs}) == (200, {"outputs": columns})


def test_a_single_output_has_no_name_and_bytes_are_base64(port):
    row = {"text": {"b64": "/w=="}, "times": 2, "state": [0, 0.5]}
    _, answer = ask(port, {"signature_name": "repeat", "instances": [row]})
    assert answer == {"predictions": [{"b64": base64.b64encode(b"\xff\xff").decode()}]}


def test_the_other_routes(port):
    assert ask(port, path="/health") == (200, {"status": "ok"})
    _, status = ask(port, path="/v1/models/tfseq")
    assert status["model_version_status"][0]["state"] == "AVAILABLE"
    _, metadata = ask(port, path="/v1/models/tfseq/versions/7/metadata")
    state = metadata["metadata"]["signature_def"]["signature_def"]["repeat"]["inputs"]["state"]
    assert state == {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1"}, {"size": "2"}]}}
    assert ask(port, {"instances": ["a"]}, "/v1/models/tfseq/versions/7:predict")[0] == 200
    for path in ("/v1/models/tfseq/versions/8:predict", "/v1/models/other:predict"):
        status, answer = ask(port, {"instances": ["a"]}, path)
        assert status == 404 and PREDICT in answer["error"]


def repeat(**changes):
    row = {"text": "a", "times": 1, "state": [0, 0]}
    return {"signature_name": "repeat", "instances": [row, row | changes]}


@pytest.mark.parametrize(
    "body, message",
    [
        (b"{", "is not JSON"),
        (b"RIFF\xff", 'with a file as {"b64"'),
        pytest.param(b"[" * 200_000, "is not JSON", id="deep"),
        (["a"], 'either "instances" or "inputs"'),
        ({"instances": ["a"], "inputs": ["a"]}, 'either "instances" or "inputs"'),
        ({"instances": []}, "at least one row"),
        ({"instances": "a"}, "at least one row"),
        ({"inputs": ["a"] * 5}, "has 5 rows, and the limit is 4"),
        ({"instances": ["a"], "signature_name": "repeet"}, "repeat"),
        ({"instances": ["a"], "signature_name": ["repeat"]}, "signature_name"),
        ({"instances": [3]}, "must be valid text"),
        ({"instances": [["a"]]}, "must be valid text"),
        ({"instances": ["\ud800"]}, "must be valid text"),
        ({"instances": [{"b64": "?"}]}, "'?' is not valid base64"),
        ({"instances": [{"txt": "a"}]}, "instances[0]: must be an object with exactly"),
        ({"instances": ["a" * 80_000, "", "", ""]}, "its rows times its longest text"),
        ({"instances": [5, -9, 5], "signature_name": "sample"}, "asks for 10 symbols"),
        ({"instances": ["a", "b"], "signature_name": "start"}, "its state takes up to 320,000"),
        ({"instances": [[3e38] * 10_000], "signature_name": "step"}, "makes state overflow"),
        ({"instances": ["refuse"]}, "text: is too long"),
        (repeat(more=1), "instances[1]: must be an object with exactly"),
        (repeat(times=1.5), "numbers of type int32"),
        (repeat(times=True), "numbers of type int32"),
        (repeat(times=1 << 31), "numbers of type int32"),
        (repeat(state=[0, float("nan")]), "numbers of type float32"),
        (repeat(state=[0]), "different lengths"),
        (repeat(state=0), "2 levels of lists"),
        (
            {"signature_name": "repeat", "inputs": {"text": ["a"], "times": [1], "state": [[0]]}},
            "the model takes 2",
        ),
        (
            {
                "signature_name": "repeat",
                "inputs": {"text": ["a"], "times": [1, 1], "state": [[0, 0]]},
            },
            "different numbers of rows",
        ),
    ],
)
def test_a_bad_request_is_told_why(port, body, message):
    status, answer = ask(port, body)
    assert status == 400 and message in answer["error"]


def test_a_fault_of_the_model_shows_no_details(port):
    status, answer = ask(port, {"instances": ["crash"]})
    assert status == 500 and "private" not in answer["error"]


def test_an_oversized_request_is_refused_before_it_is_read(port):
    status, answer = ask(port, b"", headers={"Content-Length": str(1 << 40)})
    assert status == 413 and "--max_bytes" in answer["error"]
    assert ask(port, iter([b" " * 300_001]), encode_chunked=True)[0] == 413


def merged_answers(signature, requests, batch_size=32):
    async def ask_all():
        batcher = Batcher(signature, batch_size)
        return await asyncio.gather(*map(batcher.answer, requests), return_exceptions=True)

    return asyncio.run(ask_all())


def test_waiting_requests_are_merged_and_a_bad_one_fails_alone():
    texts = [b"a", b"b c d", b"refuse", b"", b"e f", b"crash", b"g"]
    words = Words()
    answers = merged_answers(words, [{"text": np.array([x], object)} for x in texts], 5)
    assert words.batch_sizes[0] == 5
    assert isinstance(answers[2], DataError) and isinstance(answers[5], ZeroDivisionError)
    tags = [answer["tags"].tolist() for answer in answers if isinstance(answer, dict)]
    assert tags == [[[b"a"]], [[b"b", b"c", b"d"]], [[]], [[b"e", b"f"]], [[b"g"]]]


def test_a_request_whose_client_has_left_is_not_computed():
    async def ask_and_leave():
        batcher = Batcher(words, 32)
        request = {"text": np.array([b"a"], object)}
        left, stayed = (asyncio.ensure_future(batcher.answer(request)) for _ in range(2))
        await asyncio.sleep(0)
        left.cancel()
        await stayed

    words = Words()
    asyncio.run(ask_and_leave())
    assert words.batch_sizes == [1]


@pytest.mark.slow
def test_an_empty_answer_does_not_hide_anothers_fault(shared):
    export = shared.export("language_model")
    row = {key: x[:1] for key, x in export.requests["sample"].items()}
    row["text"] = np.array([b""], object)
    requests = [row | {"length": np.int32([length])} for length in (0, -1)]
    empty, refused = merged_answers(load_signatures(export.path)["sample"], requests)
    assert empty["text_bytes"].tolist() == [b""] and "length must be" in str(refused)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_signature_answers_a_merged_request_as_it_does_alone(shared, case):
    export = shared.export(case)
    for name, signature in load_signatures(export.path).items():
        request = export.requests[name]
        num_rows = len(next(iter(request.values())))
        rows = [{key: x[n : n + 1] for key, x in request.items()} for n in range(num_rows)]
        for row, merged in zip(rows, merged_answers(signature, rows), strict=True):
            [alone] = merged_answers(signature, [row])
            for key, expected in alone.items():
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(merged[key], expected, atol=1e-4, strict=True)
                else:
                    np.testing.assert_array_equal(merged[key], expected, strict=True)


def test_a_saved_model_is_loaded_quietly_and_has_been_asked_once(tmp_path):
    model = tf.Module()
    model.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def count(text):
        return {"calls": model.calls.assign_add(1)[None]}

    tf.saved_model.save(model, str(tmp_path), count)
    script = f"""
from tfseq.lite.server.saved_model import load_signatures
print(load_signatures({str(tmp_path)!r})["serving_default"](text=[b"a"])["calls"])
"""
    env = {name: x for name, x in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
    assert (result.stdout, result.stderr) == (b"[2]\n", b"")


@contextlib.contextmanager
def running_server(path):
    code = "import sys; from tfseq.cli.serve import main; sys.exit(main())"
    command = [sys.executable, "-c", code, path, "--port=0", f"--max_bytes={1 << 26}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = urlsplit(process.stdout.readline())
            assert address.hostname == "127.0.0.1"
            yield address.port
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="the export's own request needs curl")
@pytest.mark.parametrize("format", ["saved_model", "litert"])
def test_the_command_serves_the_latest_version(lab, shared, format):
    shared.train_bytes()
    lab.write("served/3/unrelated", "")
    log = lab.run("export", "--model=run", "--output=served", f"--format={format}").log
    sampling = log.splitlines()[-1]
    texts = [f"text {'x' * number}" for number in range(24)]
    lab.write("lines", "\n".join(texts))
    expected = [float(line.split()[0]) for line in lab.predict("--score", "--input=lines")]
    too_long = {"instances": ["fine", "x" * ((1 << 24) + 1)]}

    with running_server("served") as port, ThreadPoolExecutor(8) as clients:
        bodies = [too_long, *({"instances": [text]} for text in texts)]
        (status, refusal), *answers = clients.map(lambda body: ask(port, body), bodies)
        _, versions = ask(port, path="/v1/models/tfseq")
        sample = subprocess.check_output(sampling.replace(":8501/", f":{port}/"), shell=True)
    assert sample.startswith(b"the end") and len(sample) > len(b"the end")
    assert status == 400 and "a text is too long" in refusal["error"]
    np.testing.assert_allclose([x["predictions"][0] for _, x in answers], expected, atol=1e-3)
    assert versions["model_version_status"][0]["version"] == "4"


def test_mistakes_in_the_command(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "PATH: is missing": [],
            "is no folder": [str(tmp_path / "absent")],
            "has no flag before it": [str(tmp_path), "other"],
            "--max_rows: is 0": [str(tmp_path), "--max_rows=0"],
            "cannot listen": [str(tmp_path), f"--port={taken.getsockname()[1]}"],
            "tfseq-export": [str(tmp_path), "--port=0"],
        }
        for message, arguments in mistakes.items():
            assert serve.main(arguments) == 2
            assert message in capsys.readouterr().err
