"""A tiny XLM-RoBERTa, whose tokenizer SentencePiece itself has learned."""

import base64
import functools
import io
import json

import numpy as np
import sentencepiece
from lab import TEXT
from safetensors.numpy import load_file, save_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from small_models import WIDTH, write_model

LINES = [*TEXT[:6000].decode().splitlines(), "příliš žluťoučký kůň", "東京都 ガギ", "กำลัง ทำ"]


@functools.cache
def sentence_piece():
    """Its special pieces have the ids of XLM-RoBERTa's."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=300,
        character_coverage=1.0,
        bos_id=0,
        pad_id=1,
        eos_id=2,
        unk_id=3,
        num_threads=1,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def unigram_json():
    proto = ModelProto.FromString(sentence_piece().serialized_model_proto())
    table = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    steps = [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]
    return {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "model": {"unk_id": 3, "vocab": [[entry.piece, entry.score] for entry in proto.pieces]},
    }


def write_multilingual(folder, *head, family="roberta", model_type="xlm-roberta", **config):
    """Takes the arguments of `write_model`, whose `Reference` of that `family` computes it."""
    tokenizer = unigram_json()
    size = len(tokenizer["model"]["vocab"])
    write_model(folder, family, *head, model_type=model_type, vocab_size=size, **config)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    tensors = load_file(folder / "model.safetensors")
    table = np.random.default_rng(0).normal(size=(size, WIDTH)).astype(np.float32)
    tensors[f"{family}.embeddings.word_embeddings.weight"] = table
    save_file(tensors, folder / "model.safetensors")
    return folder
