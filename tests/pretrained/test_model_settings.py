"""Each setting in a model's files is honoured as in its own library, or refused."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.numpy import load_file, save_file
from small_models import POSITIONS, SYMBOLS, WIDTH, WORDS, framed, pieces_of, stored, write_model

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.structs import Field
from tfseq.formats.labelled import joined_pair
from tfseq.layers.roberta_positions import RobertaPositions
from tfseq.layers.slicing import Slice
from tfseq.preprocess.texts import TextPieces
from tfseq.pretrained.model import Pretrained
from tfseq.vocab.base import Vocabulary

CONFIG = "config.json"
SETTINGS = "tokenizer_config.json"
TOKENIZER = "tokenizer.json"
ENCODER = "sentence_bert_config.json"
SENTENCES = "config_sentence_transformers.json"
POOLING = "1_Pooling/config.json"

GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
PROMPT = {"prompts": {"query": "see "}, "default_prompt_name": "query"}
BERT_PROCESSING = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
PAIR_FIELDS = {
    "data": Field("int32", "data"),
    "segments": Field("int32", "data", (), 2),
    "classes": Field("float32"),
}


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Tracing would take most of these tests' time.
    monkeypatch.setattr("tfseq.vocab.pieces.traced", lambda function, *specs: function)


def model_with(files, family="bert", *head, as_it_is=True, options=None, **config):
    folder = write_model(Path("m"), family, *head, **config)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return Pretrained("m", options or {}, {}, as_it_is)


def modules(*classes):
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    return [
        {"type": f"sentence_transformers.models.{name}", "path": paths.get(name, f"2_{name}")}
        for name in classes
    ]


def sentence_files(files):
    return {"modules.json": modules("Transformer", "Pooling"), POOLING: {}, **files}


def tokenizer_json(lowercase=True, model=None, **sections):
    vocab = {piece: number for number, piece in enumerate(WORDS)}
    normalizer = {"type": "BertNormalizer", "lowercase": lowercase, "handle_chinese_chars": True}
    return {
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": vocab, **(model or {})},
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": BERT_PROCESSING,
        **sections,
    }


def template(single, pair):
    """Takes the notation of the library `tokenizers`, such as "[CLS]:0 A:0"."""

    def items(text):
        for name, type_id in (item.split(":") for item in text.split()):
            kind = "Sequence" if name in ("A", "B") else "SpecialToken"
            yield {kind: {"id": name, "type_id": int(type_id)}}

    processor = {"type": "TemplateProcessing", "single": [*items(single)], "pair": [*items(pair)]}
    processor["special_tokens"] = {name: {"ids": [WORDS.index(name)]} for name in WORDS[:5]}
    return {SETTINGS: GENERIC, TOKENIZER: tokenizer_json(post_processor=processor)}


def stored_pieces(model, pairs=False):
    vocabularies = model.vocabularies(None)
    return stored(TextPieces(vocabularies=vocabularies, framing=model.framing(), pairs=pairs))


def spelled(model, *texts):
    """Returns the pieces that the network gets for a text, or for a pair."""
    is_pair = len(texts) == 2
    pieces = stored_pieces(model, is_pair)
    text = joined_pair(*texts) if is_pair else texts[0]
    [ids] = pieces(tf.constant([text])).sequences["data"].to_list()
    return " ".join(pieces.vocabularies["data"].names()[number] for number in ids)


def change_weights(changes):
    tensors = load_file("m/model.safetensors")
    save_file(tensors | changes, "m/model.safetensors")


@pytest.mark.parametrize(
    "files, limit",
    [
        ({SETTINGS: {"model_max_length": 9}}, 9),
        ({SETTINGS: {"max_len": 9}}, 9),
        ({SETTINGS: {"model_max_length": 10**30}}, POSITIONS),
        (sentence_files({SETTINGS: {"model_max_length": 9}}), 9),
        (sentence_files({SETTINGS: {"model_max_length": 9}, ENCODER: {"max_seq_length": 12}}), 12),
        (sentence_files({"sentence_roberta_config.json": {"max_seq_length": 12}}), 12),
    ],
)
def test_the_limit_is_found_wherever_it_is_stored(files, limit):
    assert stored_pieces(model_with(files)).max_length == limit


CASED = {"do_lower_case": False}
LEFT = {"truncation_side": "left", "model_max_length": 8}
LETTERS = "a b c d e f g h"


@pytest.mark.parametrize(
    "files, texts, expected",
    [
        ({SETTINGS: CASED}, ["Rex Cat"], "[CLS] Rex [UNK] [SEP]"),
        ({TOKENIZER: tokenizer_json(lowercase=False)}, ["Cat"], "[CLS] cat [SEP]"),
        ({TOKENIZER: tokenizer_json(), SETTINGS: GENERIC | CASED}, ["Cat"], "[CLS] cat [SEP]"),
        ({TOKENIZER: tokenizer_json(False), SETTINGS: GENERIC}, ["Rex"], "[CLS] Rex [SEP]"),
        (
            sentence_files({SETTINGS: CASED, ENCODER: {"do_lower_case": True}}),
            ["Cat NÉ"],
            "[CLS] cat [UNK] [SEP]",
        ),
        ({TOKENIZER: tokenizer_json(post_processor=None), SETTINGS: GENERIC}, ["a", "b"], "a b"),
        ({TOKENIZER: tokenizer_json(post_processor=None)}, ["a"], "[CLS] a [SEP]"),
        (template("[MASK]:0 A:0", "[MASK]:0 A:0 [PAD]:0 B:1"), ["a", "b"], "[MASK] a [PAD] b"),
        (sentence_files({SENTENCES: PROMPT}), ["cat"], "[CLS] see cat [SEP]"),
        (sentence_files({SENTENCES: PROMPT}), ["a", "b"], "[CLS] see a [SEP] b [SEP]"),
        (sentence_files({SENTENCES: {"prompts": {"query": "see "}}}), ["a"], "[CLS] a [SEP]"),
        ({SETTINGS: LEFT}, [LETTERS], "[CLS] c d e f g h [SEP]"),
        ({SETTINGS: LEFT}, [LETTERS, "x y"], "[CLS] f g h [SEP] x y [SEP]"),
        (
            {
                SETTINGS: {"model_max_length": 8},
                TOKENIZER: tokenizer_json(truncation={"direction": "Left", "max_length": 3}),
            },
            [LETTERS],
            "[CLS] c d e f g h [SEP]",
        ),
        ({SETTINGS: {"additional_special_tokens": ["cat"]}}, ["acat"], "[CLS] a cat [SEP]"),
        (
            {SETTINGS: {"cls_token": "the"}, "special_tokens_map.json": {"cls_token": "dog"}},
            ["a"],
            "dog a [SEP]",
        ),
    ],
)
def test_a_text_gets_the_pieces_that_its_files_ask_for(files, texts, expected):
    assert spelled(model_with(files), *texts) == expected


def test_a_sentence_model_lowers_the_text_of_byte_pairs_too():
    model = model_with(sentence_files({ENCODER: {"do_lower_case": True}}), "roberta")
    ids = stored_pieces(model)(tf.constant(["The CAT É"])).sequences["data"]
    assert ids.to_list() == [framed("roberta", pieces_of("roberta", "the cat é"))[0]]


def test_an_added_token_is_normalised_like_the_text():
    model = model_with({"added_tokens.json": {"Café": len(WORDS)}}, vocab_size=len(WORDS) + 1)
    assert spelled(model, "CAFE café ca\u200bfe [MASK]") == "[CLS] Café Café Café [MASK] [SEP]"


def test_a_stored_token_that_only_ignores_case_keeps_doing_so():
    pieces = model_with({}).vocabularies(None)["data"].to_json()
    pieces["added"] = [{"content": "Né", "id": 0, "any_case": True}]
    ids = Vocabulary.from_json(pieces).encode(tf.constant(["NÉ", "ne"]))
    assert ids.to_list() == [[0], [WORDS.index("ne")]]


WITH_TYPES = {"model_input_names": ["input_ids", "token_type_ids"]}


@pytest.mark.parametrize(
    "family, files, typed",
    [
        ("bert", {}, True),
        ("bert", {SETTINGS: {"tokenizer_class": "DistilBertTokenizerFast"}}, False),
        ("bert", {SETTINGS: {"model_input_names": ["input_ids"]}}, False),
        ("bert", {SETTINGS: GENERIC, TOKENIZER: tokenizer_json()}, False),
        ("bert", {SETTINGS: GENERIC | WITH_TYPES, TOKENIZER: tokenizer_json()}, True),
        ("bert", template("A:0", "A:0 B:0") | {SETTINGS: GENERIC | WITH_TYPES}, False),
        ("roberta", {SETTINGS: WITH_TYPES}, False),
    ],
)
def test_a_pair_has_token_types_only_if_its_tokenizer_sends_them(family, files, typed):
    network = model_with(files, family, type_vocab_size=2).network({}, PAIR_FIELDS)
    assert ("types" in network) == typed


def test_a_template_for_pairs_that_cannot_be_computed_is_refused_for_pairs_alone():
    model = model_with(template("[CLS]:0 A:0 [SEP]:0", "A:0 B:1"))
    assert spelled(model, "a") == "[CLS] a [SEP]"
    with pytest.raises(ConfigError, match="post_processor for pairs"):
        model.network({}, PAIR_FIELDS)


IDENTITY = "torch.nn.modules.linear.Identity"
SIGMOID = "torch.nn.modules.activation.Sigmoid"
CROSS_ENCODER = {
    "modules.json": modules("Transformer"),
    SENTENCES: {"model_type": "CrossEncoder", "activation_fn": IDENTITY},
}


@pytest.mark.parametrize(
    "files, options, activation",
    [
        ({}, {}, "sigmoid"),
        ({}, {"as_it_is": False}, None),
        ({}, {"problem_type": "regression"}, None),
        ({}, {"sbert_ce_default_activation_function": IDENTITY}, None),
        ({}, {"sentence_transformers": {"activation_fn": IDENTITY}}, None),
        (
            {},
            {"sentence_transformers": {"activation_fn": SIGMOID}, "problem_type": "regression"},
            "sigmoid",
        ),
        (CROSS_ENCODER, {"sentence_transformers": {"activation_fn": SIGMOID}}, None),
    ],
)
def test_one_output_has_the_activation_that_its_library_applies(files, options, activation):
    model = model_with(files, "bert", "Sequence", ["score"], **options)
    output = {"class": "linear", "from": "pooled", "loss": "mse"}
    assert model.network({"output": output}, PAIR_FIELDS)["output"].get("activation") == activation


HEAD = {"architectures": ["BertForSequenceClassification"]}
DENSE = "2_Dense/config.json"
WITH_DENSE = {"modules.json": modules("Transformer", "Pooling", "Dense")}
FOREIGN_POOLING = [*modules("Transformer"), {"type": "theirs.Pooling", "path": "1_Pooling"}]


@pytest.mark.parametrize(
    "files, config, message",
    [
        ({}, HEAD | {"problem_type": "regression"}, "'regression' with 2 outputs"),
        ({}, HEAD | {"sbert_ce_default_activation_function": "torch.nn.Tanh"}, "is 'Tanh'"),
        ({}, {"is_causal": True}, "is_causal is True"),
        ({}, {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({}, {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({}, {"num_attention_heads": 3}, "num_attention_heads is 3"),
        ({}, {"num_hidden_layers": 1}, "holds 2 layers, but config.json has 1"),
        ({}, {"num_hidden_layers": 3}, "holds 2 layers, but config.json has 3"),
        ({}, {"type_vocab_size": 0}, "holds the tensor embeddings.token_type_embeddings"),
        ({}, {"vocab_size": len(WORDS) + 1}, "set pretrained_opts.spare_embeddings"),
        ({}, {"family": "roberta", "max_position_embeddings": 12}, r"implies \[12, 8\]"),
        ({}, {"family": "gpt2", "num_attention_heads": 4}, "num_attention_heads is 4"),
        ({"adapter_config.json": {}}, {}, "cannot apply an adapter"),
        ({"added_tokens.json": {"new": 7}}, {}, "lists 'new' with the id 7"),
        ({"added_tokens.json": {"new": len(WORDS)}}, {}, f"has the id {len(WORDS)}"),
        ({SETTINGS: {"split_special_tokens": True}}, {}, "split_special_tokens"),
        ({SETTINGS: {"truncation_side": "both"}}, {}, "truncation_side is 'both'"),
        ({SETTINGS: {"do_lower_case": "false"}}, {}, "must be true or false"),
        ({SETTINGS: {"add_bos_token": True}}, {"family": "gpt2"}, "add_bos_token"),
        ({SETTINGS: GENERIC}, {}, "needs tokenizer.json"),
        ({}, {"tokenizer_class": "BertJapaneseTokenizer"}, "'BertJapaneseTokenizer'"),
        ({}, {"tokenizer_class": "RobertaTokenizer"}, "vocab.json, which RobertaTokenizer reads"),
        ({TOKENIZER: tokenizer_json()}, {"family": "gpt2"}, "GPT2Tokenizer reads only byte BPE"),
        (
            {TOKENIZER: tokenizer_json(), SETTINGS: GENERIC},
            {"family": "gpt2"},
            "cannot spell every",
        ),
        ({TOKENIZER: tokenizer_json(normalizer=None), SETTINGS: GENERIC}, {}, "tfseq reads only"),
        ({}, {"hidden_size": None}, "hidden_size is missing"),
        ({TOKENIZER: tokenizer_json(model={"max_input_chars_per_word": 5})}, {}, "max_input_chars"),
        (template("A:1", "A:0 B:1"), {}, "with the token type 0"),
        ({"modules.json": modules("Transformer", "Pooling")}, {}, "has no 1_Pooling/config.json"),
        ({"modules.json": modules("Transformer", "Normalize", "Pooling")}, {}, "has the modules"),
        ({"modules.json": FOREIGN_POOLING}, {}, "theirs.Pooling"),
        (sentence_files({POOLING: {"pooling_mode": ["cls", "mean"]}}), {}, r"pools by cls\+mean"),
        (sentence_files({POOLING: {"include_prompt": False}, SENTENCES: PROMPT}), {}, "include_pr"),
        (sentence_files(WITH_DENSE), {}, "has no 2_Dense/config.json"),
        (sentence_files(WITH_DENSE | {DENSE: {"use_residual": True}}), {}, "use_residual"),
        (sentence_files(WITH_DENSE | {DENSE: {"activation_function": "own.Tanh"}}), {}, "own.Tanh"),
        (sentence_files(WITH_DENSE | {DENSE: {"out_features": 3}}), {}, "no 2_Dense/model.safet"),
        (sentence_files({SENTENCES: {"default_prompt_name": "query"}}), {}, "`prompts` lacks it"),
        (sentence_files({SENTENCES: {"model_type": "SparseEncoder"}}), {}, "'SparseEncoder'"),
        (sentence_files({SENTENCES: {"truncate_dim": 0}}), {}, "truncate_dim must be at least 1"),
        (sentence_files({ENCODER: {"tokenizer_args": CASED}}), {}, "tokenizer_args"),
    ],
)
def test_what_cannot_be_honoured_is_refused(files, config, message):
    with pytest.raises(DataError, match=message):
        model = model_with(files, **config)
        stored_pieces(model)
        dict(model.weights())


@pytest.mark.parametrize("rows, trains", [(99_999, True), (100_000, False)])
def test_auto_freezes_only_a_huge_table(rows, trains):
    network = model_with({}, options={"frozen": "auto"}, vocab_size=rows).network({}, PAIR_FIELDS)
    assert network["embed"].get("trainable", True) == trains
    assert "trainable" not in network["block1"]


def test_a_prompt_of_the_settings_wins_and_stays_for_the_whole_run():
    files = sentence_files({SENTENCES: PROMPT})
    model = model_with(files, options={"prompt": "an ", "document_prompt": "the "})
    assert spelled(model, "cat") == "[CLS] an cat [SEP]"
    assert [model.framing().prompt_for(name) for name in ("query", "document")] == ["see ", "the "]
    with pytest.raises(ConfigError, match="document_prompt: was 'the ' when the run began"):
        Pretrained("m", {"prompt": "an "}, model.record())


@pytest.mark.parametrize("rows, options", [(128, {}), (333, {"spare_embeddings": True})])
def test_a_table_may_be_rounded_up_or_declared_to_have_spare_rows(rows, options):
    pieces = stored_pieces(model_with({}, options=options, vocab_size=rows))
    assert len(pieces.vocabularies["data"]) == rows


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_weights_that_are_not_finite_in_float32_are_refused(value):
    model = model_with({})
    change_weights({"bert.embeddings.LayerNorm.bias": np.array([0.0] * (WIDTH - 1) + [value])})
    with pytest.raises(DataError, match=r"LayerNorm\.bias holds NaN or infinity"):
        dict(model.weights())


def test_a_stored_output_matrix_of_gpt2_must_be_its_embeddings():
    model = model_with({}, "gpt2")
    embeddings = load_file("m/model.safetensors")["transformer.wte.weight"]
    change_weights({"lm_head.weight": embeddings, "transformer.h.0.attn.bias": np.ones(1, bool)})
    assert dict(model.weights())["embed/W"].shape == (len(SYMBOLS["gpt2"]), WIDTH)
    change_weights({"lm_head.weight": embeddings + 1})
    with pytest.raises(DataError, match=r"lm_head\.weight differs"):
        dict(model.weights())


def test_a_broken_link_is_no_absent_file():
    folder = write_model(Path("m"), "bert")
    (folder / SETTINGS).symlink_to("../blobs/gone")
    with pytest.raises(DataError, match=r"tokenizer_config\.json: is a broken link"):
        Pretrained("m", {}, {})


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Returns the folder of noted absences, in a cache that holds the files of "some/name"."""
    commit = "c0" * 20
    repository = tmp_path / "hub" / "models--some--name"
    write_model(repository / "snapshots" / commit, "bert")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    absent = repository / ".no_exist" / commit
    absent.mkdir(parents=True)
    for file in (TOKENIZER, SETTINGS, "special_tokens_map.json", "added_tokens.json"):
        (absent / file).touch()
    return absent


def test_offline_only_a_noted_absence_counts_as_one(hub_cache):
    with pytest.raises(ConfigError, match=r"has no modules\.json in the cache"):
        Pretrained("some/name", {}, {})
    for file in ("modules.json", "adapter_config.json"):
        (hub_cache / file).touch()
    model = Pretrained("some/name", {}, {})
    assert model.architecture.max_length == POSITIONS
    (hub_cache.parents[1] / "snapshots" / hub_cache.name / "model.safetensors").unlink()
    with pytest.raises(ConfigError, match=r"has no model\.safetensors in the cache"):
        model.weights()


def test_of_a_mirrors_answers_only_a_404_is_an_absence(hub_cache, monkeypatch):
    response = SimpleNamespace(status_code=404)

    def download(name, file, revision):
        path = hub_cache.parents[1] / "snapshots" / hub_cache.name / file
        if path.exists():
            return str(path)
        cause = OSError()
        cause.response = response
        raise LocalEntryNotFoundError("not found") from cause

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert Pretrained("some/name", {}, {}).architecture.pooling == "mean"
    for response.status_code in (403, 503):
        with pytest.raises(ConfigError, match=rf"modules\.json .*status {response.status_code}"):
            Pretrained("some/name", {}, {})


def test_roberta_counts_the_positions_of_each_window_without_its_padding():
    layer = RobertaPositions(padding_id=1, max_length=4, span=4)
    layer.build((None, None, 1))
    layer.W.assign([[10.0], [11.0], [12.0], [13.0]])
    layer.padding.assign([-1.0])
    ids = tf.constant([[0, 1, 5, 2, 0, 5, 1], [0, 5, 5, 2, 0, 5, 2]])
    placed = layer(tf.zeros([2, 7, 1]), ids=ids)
    expected = [[10, -1, 11, 12, 10, 11, -1], [10, 11, 12, 13, 10, 11, 12]]
    np.testing.assert_array_equal(placed[..., 0], expected)


def test_a_slice_keeps_a_range_of_the_features_that_exist():
    features = np.float32([[1, 2, 3, 4]])
    np.testing.assert_array_equal(Slice("F", slice_start=1, slice_end=3)(features), [[2, 3]])
    with pytest.raises(ConfigError, match="the input is 4 wide"):
        Slice("F", slice_end=5).build(features.shape)
