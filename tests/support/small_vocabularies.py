"""A small vocabulary of each kind, whose pieces suit the texts of plain_forms.py."""

import base64
import collections
import dataclasses
import random

import numpy as np
import tensorflow as tf
from multilingual import unigram_json
from plain_forms import LINES, mixed_texts
from small_models import WORDS

from tfseq.pretrained.tokenizers.byte_bpe import SPELLING, BytePairVocabulary
from tfseq.pretrained.tokenizers.unigram import UnigramPieceVocabulary
from tfseq.pretrained.tokenizers.wordpiece import WordPieceVocabulary
from tfseq.returnn.datasets.symbols import ListedSymbols
from tfseq.vocab.byte_pieces import BytePieceVocabulary
from tfseq.vocab.ngram_hashes import counted_ngrams
from tfseq.vocab.ngrams import NgramOptions, NgramVocabulary
from tfseq.vocab.replacements import read_replacements
from tfseq.vocab.subwords import SubwordVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordVocabulary

SAMPLE = [text.decode(errors="replace") for text in mixed_texts(seed=99, count=60)[:250]]


def _added(pieces, *tokens):
    """Appends the tokens to `pieces`, and returns them with their ids."""
    added = [{**token, "id": len(pieces) + number} for number, token in enumerate(tokens)]
    pieces += [token["content"] for token in tokens]
    return added


def _usual_added(pieces, normalized=True):
    tokens = [
        {"content": "<mask>", "lstrip": True},
        {"content": "<s>", "rstrip": True},
        {"content": "[MASK]", "any_case": True},
        {"content": "<|endoftext|>"},
    ]
    if normalized:
        tokens += [{"content": word, "normalized": True} for word in ("Café", "DOGS", "中文")]
    return _added(pieces, *tokens)


def _scored_substrings(texts, count):
    """Scores in tenths make many splits tie, but for the rounding of their sums."""
    rng = random.Random(0)
    pieces = set()
    for text in rng.choices([text for text in texts if text], k=count):
        start = rng.randrange(len(text))
        pieces.add(text[start : start + rng.randint(1, 5)])
    pieces = sorted(pieces)
    return pieces, [-(len(piece) + rng.randint(0, 1)) / 10 for piece in pieces]


def words(kind="words", **options):
    tokenizer = Tokenizer.of(kind, **options)
    spaced = b" ".join(tokenizer.spaced(tf.constant(SAMPLE)).numpy())
    names = dict.fromkeys(["<eos>", "<unk>", *(word.decode() for word in spaced.split())])
    return WordVocabulary(list(names), "<unk>", "<eos>", dataclasses.asdict(tokenizer))


def subwords():
    pieces, scores = _scored_substrings(SAMPLE, 3000)
    return SubwordVocabulary(pieces, scores, dataclasses.asdict(Tokenizer.of("spelling")))


def byte_pieces():
    texts = [text.encode().decode("latin-1") for text in SAMPLE]
    return BytePieceVocabulary(*_scored_substrings([*texts, "\xff\xfe\xff0\xfe"], 3000))


def ngrams(pairs=False, **options):
    options = NgramOptions(**options)
    bags = counted_ngrams(tf.constant(SAMPLE), options.words, options.characters)
    counted = np.unique(np.concatenate([bag.hashes for bag in bags]), return_counts=True)
    return NgramVocabulary.build(options, pairs, len(SAMPLE), counted, max_ids=60_000)


def word_pieces(lowercase=True, strip_accents=True, ideographs=True, normalized=False):
    characters = sorted(set("".join(SAMPLE)) - set(WORDS))
    pieces = [*WORDS, "", *characters, *(f"##{character}" for character in characters[::2])]
    added = [{"content": "[SEP]", "id": WORDS.index("[SEP]")}, *_usual_added(pieces, normalized)]
    return WordPieceVocabulary(pieces, added, 1, lowercase, strip_accents, ideographs)


def byte_pairs(rule="gpt2", prefix_space=False, normalized=False, **options):
    """Its merges are shuffled, so that a merge may lead to one of a lower rank."""
    pieces = [letter for byte, letter in SPELLING.items() if byte not in (1, 0xC0)]
    merges = ["a a", "aa aa", "a b", "ab ab", "ab a", "Ġ Ġ"]
    pieces += [merge.replace(" ", "") for merge in merges]
    texts = [*LINES[:40], *(text.encode() for text in SAMPLE)]
    spelled = ["".join(SPELLING[byte] for byte in text) for text in texts]
    for size in (2, 3, 4):
        counts = collections.Counter(x[n : n + size] for x in spelled for n in range(len(x) - size))
        known = set(pieces)
        for piece, _ in counts.most_common(500):
            cuts = [n for n in range(1, size) if piece[:n] in known and piece[n:] in known]
            if cuts and piece not in known:
                pieces.append(piece)
                merges += [f"{piece[:n]} {piece[n:]}" for n in cuts]
    random.Random(0).shuffle(merges)
    pieces.append("Ġrunning")  # No merge leads to it.
    added = _usual_added(pieces, normalized)
    return BytePairVocabulary(pieces, added, merges, prefix_space, 0, None, rule=rule, **options)


def unigram(lowercase=False, normalized=False):
    table = base64.b64decode(unigram_json()["normalizer"]["precompiled_charsmap"])
    pieces, scores = _scored_substrings([text.replace(" ", "▁") for text in SAMPLE], 3000)
    pieces = ["<unk>", *pieces]
    added = [{"content": "<unk>", "id": 0}, *_usual_added(pieces, normalized)]
    replacements = read_replacements(table)
    return UnigramPieceVocabulary(pieces, added, [0.0, *scores], 0, replacements, lowercase, 1)


def listed(words, brackets, unknown):
    names = sorted({*"".join(SAMPLE), *" ".join(SAMPLE).split(), "[A B]", "[MASK]"})
    others = {"cat": [3, 4], "é": []}
    return ListedSymbols(names, 0, 1, unknown, others, words, brackets, upper=brackets)
