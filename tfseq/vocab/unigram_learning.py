"""Learns the pieces of a unigram model from the counts of words, with SentencePiece."""

import collections
import io
import tempfile
from collections.abc import Mapping

from tfseq.vocab.plain.unigram import SPACE_SIGN

MAX_WORDS = 500_000  # The rarest words beyond these do not shape the pieces.

_MAX_PIECE_LENGTH = 16  # This is SentencePiece's own limit, in characters.
_CANDIDATES_PER_PIECE = 25  # Learning starts from so many times the wanted pieces, and prunes them.
_SEARCHED_CHARACTERS = 400_000  # Candidates come from so much of the word list, to bound the time.


def learn_pieces(
    counts: Mapping[str, int], size: int, after_space: bool
) -> tuple[list[str], list[float]]:
    """Returns pieces and their scores: at most `size`, or one per common character if that is more.

    `counts` has the commonest words first. With `after_space`, each word begins with a space.
    """
    import sentencepiece  # Only the first start of a run needs it.

    prefix = SPACE_SIGN if after_space else ""
    candidates = _candidates(counts, _CANDIDATES_PER_PIECE * size, prefix)
    characters = set("".join(counts))
    min_size = len(characters) + 2  # SentencePiece adds the space sign and an unknown piece.
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as seeds:
        seeds.writelines(f"{piece}\t{coverage}\n" for piece, coverage in candidates)
        seeds.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in counts.items()),
            input_format="tsv",
            seed_sentencepieces_file=seeds.name,
            model_writer=model,
            vocab_size=max(size, min_size),
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            add_dummy_prefix=after_space,
            split_by_unicode_script=False,
            character_coverage=0.9999,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # Sums over threads would make the pieces depend on the machine.
            minloglevel=2,
        )

    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(1, learned.get_piece_size())  # Id 0 is the unknown piece.
    pieces = [learned.id_to_piece(number).replace(SPACE_SIGN, " ") for number in ids]
    scores = [learned.get_score(number) for number in ids]
    return pieces, scores


def _candidates(counts: Mapping[str, int], limit: int, prefix: str) -> list[tuple[str, int]]:
    """Returns the substrings that cover most text, each with the number of characters it covers.

    SentencePiece's own search ignores how often a word occurs, and so splits common ones.
    """
    coverage: collections.Counter[str] = collections.Counter()
    searched = 0
    for word, count in counts.items():
        text = prefix + word
        for first in range(len(text)):
            last_end = min(first + _MAX_PIECE_LENGTH, len(text))
            for end in range(first + 2, last_end + 1):
                coverage[text[first:end]] += count * (end - first)
        searched += len(text)
        if searched > _SEARCHED_CHARACTERS:
            break
    return coverage.most_common(limit)
