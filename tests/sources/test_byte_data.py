"""Byte corpora, their layout in streams, and the download."""

import bz2
import dataclasses
import gzip
import hashlib
import http.server
import io
import lzma
import threading
import zipfile

import numpy as np
import pytest
from lab import TEXT

from tfseq.core.errors import DataError
from tfseq.core.seeds import permute
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.data.streams import Chunks, Streams
from tfseq.sources import enwik8
from tfseq.sources.base import Start
from tfseq.sources.bytes import ByteCorpus
from tfseq.sources.data_dicts import make_source, source_class
from tfseq.sources.enwik8 import DownloadError, download


def targets(path, cls="ByteCorpus", **options):
    source, cache = (
        make_source({"class": cls, "path": str(path), "seq_len": 99, **options}, "train"),
        Cache(),
    )
    preprocessor = source.fit(cache, Start())
    vocabularies = preprocessor.vocabularies
    batches = source.open(preprocessor, Batching("dev", max_seqs=1), cache)
    return b"".join(
        vocabularies["data"].symbols[i] for b in batches for i in b.values["classes"][0]
    )


def zipped(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("seed", range(20))
def test_rows_continue_and_every_target_appears_once(seed):
    size, rows, length = map(int, np.random.default_rng(seed).integers([2, 1, 1], [200, 9, 30]))
    batches = list(Streams(np.arange(size), rows, length, ""))
    found = [b.values["classes"][r, : b.lengths["data"][r]] for r in range(rows) for b in batches]
    assert np.concatenate(found).tolist() == list(range(1, size))
    assert batches[0].reset["data"][0, 0] and not any(
        batch.reset["data"].any() for batch in batches[1:]
    )
    other = Streams(np.arange(size), rows, length + 3, "").batch(0, 0)
    assert (other.values["data"][:, 0] == batches[0].values["data"][:, 0]).all()


def test_shuffled_chunks_differ_by_epoch_and_lose_nothing():
    chunks = Chunks(np.arange(101), 3, 7, "", seed=5)
    epochs = [
        [
            i
            for n in range(chunks.num_batches)
            for i in chunks.batch(e, n).values["classes"].flat
            if i
        ]
        for e in (0, 1)
    ]
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1]) == [*range(1, 101)]


@pytest.mark.parametrize("size", [1, 2, 3, 17, 1000, 4097])
def test_permute_is_a_permutation(size):
    order = permute(np.arange(size), size, seed=size)
    assert sorted(order) == list(range(size))
    assert size < 1000 or abs(np.corrcoef(order, np.arange(size))[0, 1]) < 0.1


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, bz2.compress, lzma.compress, lambda data: zipped("a", data)]
)
def test_packed_files_read_the_same_whatever_their_name(lab, pack):
    data = bytes(range(256)) + TEXT[:500]
    assert targets(lab.write("data.txt", pack(data))) == data[1:]
    if pack is not bytes:
        with pytest.raises(DataError, match="damaged"):
            targets(lab.write("cut", pack(data)[:-40]))


def test_folders_are_joined_in_name_order_and_changes_are_seen(lab):
    for name, text in {"b/x": "cd", "a": "ab", ".hidden": "no"}.items():
        lab.write(f"folder/{name}", text)
    assert targets(lab.folder / "folder") == b"bcd"
    lab.write("folder/a", "xy")
    assert targets(lab.folder / "folder") == b"ycd"


@pytest.mark.parametrize("name", ["enwik8", "enwik8.zip"])
def test_enwik8_split_and_vocabulary(lab, name):
    data = TEXT[:2000]
    lab.write(name, data if name == "enwik8" else zipped("enwik8", data))
    spans = {"training": (0, 1800), "validation": (1800, 1900), "test": (1900, 2000)}
    for subset, (first, end) in spans.items():
        assert targets(lab.folder, "Enwik8Corpus", subset=subset) == data[first + 1 : end]
    source = enwik8.Enwik8Corpus(path=str(lab.folder), subset="test", seq_len=1)
    assert source.fit(Cache(), Start()).vocabularies["data"].values == sorted(set(data))


def test_missing_and_tiny_files_are_named(lab):
    assert "did you mean 'text.txt'" in lab.refusal("train", train__path="txt.txt")
    lab.write("text.txt", "")
    assert "has 0 bytes" in lab.refusal("train")


@pytest.fixture
def server(monkeypatch):
    """Serves an archive on loopback, and makes it enwik8's only address."""
    body, released = zipped("enwik8", TEXT[:2000]), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/silent":
                released.wait(30)
                return
            self.send_response(404 if self.path == "/missing" else 200)
            self.end_headers()
            self.wfile.write(body[:100] if self.path == "/cut" else body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(enwik8, "URL", f"{url}/whole")
        monkeypatch.setattr(enwik8, "SHA256", hashlib.sha256(body).hexdigest())
        monkeypatch.setattr(enwik8, "SIZE", len(body))
        yield url
        released.set()
        running.shutdown()


def test_enwik8_is_downloaded_when_absent(server, tmp_path):
    assert targets(tmp_path / "new", "Enwik8Corpus", subset="test") == TEXT[1901:2000]


@pytest.mark.parametrize("path, cause", [("cut", "checksum"), ("missing", "Not Found")])
def test_a_failed_download_leaves_nothing_and_says_what_to_do(
    server, tmp_path, monkeypatch, path, cause
):
    monkeypatch.setattr(enwik8, "URL", f"{server}/{path}")
    with pytest.raises(DataError, match=f"{cause}.*Put .* --set data=PATH"):
        targets(tmp_path, "Enwik8Corpus", subset="test")
    assert not list(tmp_path.iterdir())


def test_a_silent_server_times_out(server, tmp_path):
    with pytest.raises(DownloadError, match="timed out"):
        download(f"{server}/silent", tmp_path / "file", "", 1, timeout=0.2)


@pytest.mark.parametrize("name, encoding", [("PieceCorpus", "utf-8"), ("ByteCorpus", None)])
def test_training_on_objects_keeps_whether_a_dev_file_is_decoded(name, encoding):
    options = {"class": name, "seq_len": 8}
    train = make_source(options, "train").object_options(options, "objects.txt")
    dicts = {"train": train, "dev": {**options, "path": "dev.txt"}}
    dev = source_class(train, "train").complete(dicts)["dev"]
    assert make_source(dev, "dev").encoding == encoding


def test_a_subclass_may_give_its_path_a_default(tmp_path):
    @dataclasses.dataclass(eq=False, kw_only=True)
    class Notes(ByteCorpus):
        path: str = str(tmp_path / "notes.txt")

    (tmp_path / "notes.txt").write_text("some text")
    assert Notes(seq_len=4).read(Cache()).arrays["bytes"].tobytes() == b"some text"


def test_a_pretrained_model_learns_only_the_texts_of_records(tmp_path):
    def read(name, **options):
        source = make_source({"class": name, "path": str(path), "seq_len": 8, **options}, "train")
        return source.read(Cache()).arrays["bytes"].tobytes()

    path = tmp_path / "posts.jsonl"
    path.write_text('{"id": 1, "text": "caf\\u00e9"}\n{"id": 2, "text": "a\\nb"}\n')
    assert read("PieceCorpus") == "café\n\na\nb\n\n".encode()
    assert read("PieceCorpus", format="text") == read("ByteCorpus") == path.read_bytes()
    path.write_text('{"question": "Why?", "answer": "So."}\n')
    with pytest.raises(DataError, match="JSON Lines records.*set `format`"):
        read("PieceCorpus")
