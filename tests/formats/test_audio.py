"""Audio files and the tables that list them."""

import io
import json

import numpy as np
import pytest
import soundfile
from sounds import spoken

from tfseq.core.errors import BadRow, DataError
from tfseq.formats import audio
from tfseq.formats.audio import Recording
from tfseq.formats.audio_tables import AudioTable, audio_role, folded, text_role
from tfseq.formats.text import TextFile

SAMPLES = spoken("ab ca " * 12, 16_000)


def encoded(kind, samples=SAMPLES):
    content = io.BytesIO()
    soundfile.write(content, samples, 16_000, format=kind)
    return content.getvalue()


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "AIFF", "FLAC", "OGG", "MP3"])
def test_a_whole_file_is_read_and_a_cut_one_is_refused(tmp_path, kind):
    content = encoded(kind, np.stack([SAMPLES * 1.5, SAMPLES * 0.5], axis=1))
    path = tmp_path / "named wrongly.raw"
    path.write_bytes(content)
    samples, rate = Recording("row", "", path).read()
    assert rate == 16_000
    np.testing.assert_allclose(samples, SAMPLES, atol=0.05 if kind in ("OGG", "MP3") else 1e-4)
    path.write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(BadRow, match="row: .*wrongly.raw is cut"):
        Recording("row", "", path).read()


def test_an_mp3_has_no_gaps_between_blocks_or_where_a_segment_begins(monkeypatch):
    monkeypatch.setattr(audio, "_FRAMES_PER_READ", 5000)
    content = encoded("MP3")
    whole, _ = soundfile.read(io.BytesIO(content))
    np.testing.assert_allclose(Recording("row", "", content).read().samples, whole, atol=1e-5)
    for first in range(8000, 80_000, 8000):
        part = Recording("row", "", content, first / 16_000, 0.5).read().samples
        np.testing.assert_allclose(part, whole[first : first + 8000], atol=1e-5)


def test_an_mp3_that_states_no_length_is_never_read_in_part():
    noise = np.random.default_rng(0).normal(0, 0.2, 8000)

    def without_length(*parts):
        content = encoded("MP3", np.concatenate(parts))
        return content[content.index(content[:2], 2) :]  # The first frame has the length.

    # The length is guessed from the first frame, which is small for silence and large for noise.
    content = without_length(np.zeros(8000), SAMPLES, SAMPLES)
    assert len(Recording("row", "", content).read().samples) >= 8000 + 2 * len(SAMPLES)
    with pytest.raises(BadRow, match="states no length"):
        Recording("row", "", without_length(noise, SAMPLES, SAMPLES)).read()


def test_a_wav_file_from_a_pipe_is_not_taken_for_a_cut_one():
    content = bytearray(encoded("WAV"))
    content[4:8] = content[40:44] = b"\xff" * 4
    assert len(Recording("row", "", bytes(content)).read().samples) == len(SAMPLES)


@pytest.mark.parametrize(
    "content, problem",
    [(b"", "is empty"), (encoded("WAV", np.zeros(0)), "no samples"), (b"hello" * 99, "or no WAV")],
    ids=["no bytes", "no samples", "text"],
)
def test_what_holds_no_sound_is_refused(content, problem):
    with pytest.raises(BadRow, match=problem):
        Recording("row", "", content).read()


def rows_in(path, content, **roles):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = AudioTable.open(TextFile(path), audio_role(roles.get("audio")))
    return list(table.transcribed(text_role(roles.get("text"))))


TEXTS = ['"Hello," she said', "né, oui"]
TABLES = {
    "common_voice.tsv": "client_id\tpath\tsentence\tup_votes\n"
    + "".join(f"c\t{n}.mp3\t{text}\t2\n" for n, text in enumerate(TEXTS)),
    "nemo.json": "".join(
        json.dumps({"audio_filepath": f"clips/{n}.mp3", "duration": 0.1, "text": text}) + "\n"
        for n, text in enumerate(TEXTS)
    ),
    "excel.csv": '\ufefffile_name;transcription\r\nclips\\0.mp3;"""Hello,"" she said"\r\n'
    ";\r\nclips\\1.mp3;ne\u0301,  oui \r\n",
    "pandas.tsv": '\tText\tAudio\n0\t"""Hello,"" she said"\t0.mp3\n1\tné, oui\t1.mp3\n',
    "bare.txt": "".join(f"clips/{n}.mp3\t{text}\n" for n, text in enumerate(TEXTS)),
    "other_names.tsv": "Datei\tSatz\n" + "".join(f"{n}.mp3\t{x}\n" for n, x in enumerate(TEXTS)),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_tools_write_them(tmp_path, name):
    (tmp_path / "clips").mkdir()
    paths = [tmp_path / "clips" / f"{n}.mp3" for n in range(2)]
    for path in paths:
        path.touch()
    rows = rows_in(tmp_path / name, TABLES[name])
    assert [(x.content, x.duration, text) for x, text, _ in rows] == [
        (path, None, text) for path, text in zip(paths, TEXTS, strict=True)
    ]


def test_a_row_with_an_offset_is_a_part_of_its_file(tmp_path):
    (tmp_path / "a.flac").write_bytes(encoded("FLAC"))
    content = "path,offset,duration,text\na.flac,0.5,0.25,x\na.flac,0.5,99,y\n"
    part, too_long = (row.recording for row in rows_in(tmp_path / "parts.csv", content))
    np.testing.assert_allclose(part.read().samples, SAMPLES[8000:12_000], atol=1e-4)
    with pytest.raises(BadRow, match="parts.csv:3: .* before its segment does"):
        too_long.read()


def test_a_segment_without_an_offset_begins_with_its_file(tmp_path):
    segments = [{"duration": 0.5}, {"offset": 0.5, "duration": 2}]
    lines = [json.dumps({"audio_filepath": "a.wav", "text": "x", **each}) for each in segments]
    rows = rows_in(tmp_path / "parts.json", "\n".join(lines))
    assert [(x.recording.offset, x.recording.duration) for x in rows] == [(0, 0.5), (0.5, 2)]


def test_a_first_row_in_a_format_that_cannot_be_read_is_no_header(tmp_path):
    assert len(rows_in(tmp_path / "bare.tsv", "a.m4a\tyes\nb.wav\tno\n")) == 2


def test_a_doubtful_column_must_be_named(tmp_path):
    content = "path,speaker,said\na.wav,ada,yes\n"
    with pytest.raises(DataError, match="set `text_column`"):
        rows_in(tmp_path / "a.csv", content)
    assert rows_in(tmp_path / "a.csv", content, text="said")[0].text == "yes"


def test_folding_keeps_only_the_apostrophes_within_words():
    assert folded("“Don’t,” she said—'TWICE'.") == "don't she said twice"


def test_punctuation_leaves_no_space_in_a_script_that_has_none():
    assert folded("你好，“世界”。我用iPhone、Mac。") == "你好世界我用iphone mac"
    assert folded("안녕, 세상") == "안녕 세상"
