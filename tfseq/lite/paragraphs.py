"""Joins the translations of a text's sentences. tasks/paragraphs.py follows these rules in ops."""

import numpy as np

from tfseq.serving.padding import Arrays
from tfseq.vocab.plain.unicode import Unicode

STARTS_PARAGRAPH = r"(?s)\s*\n\s*\n.*"
PARAGRAPH_JOINT = "\n\n"
JOINT = "\v"  # Stands between two sentences until it is known whether they need a space.
# These patterns and their replacements make a text of translations that each follow a joint.
JOINING_RULES = [
    # The first sentence has a joint too, and an empty translation leaves several in a row.
    (r"^[\v\n]+|[\v\n]+$", ""),
    (r"[\v\n]*\n[\v\n]*", PARAGRAPH_JOINT),
    # Chinese and Japanese have no space after their marks, unless the text is tokenised.
    ("(\\S[\u3002\uff01\uff1f][\u201d\u300d\u300f\uff09]*)\v", r"\1"),
    (r"\v+", " "),
]


def join_beams(sentences: list[list[bytes]], beams: Arrays, unicode: Unicode) -> Arrays:
    """Returns the `translations` and `scores` [B, K] of texts, from those [N, K] of sentences."""
    shape = (len(sentences), beams["scores"].shape[1])
    translations = np.empty(shape, object)
    scores = np.empty(shape, np.float32)
    first = 0
    for row, sources in enumerate(sentences):
        own = slice(first, first + len(sources))
        joints = [_joint_before(source, unicode) for source in sources]
        for place, parts in enumerate(beams["translations"][own].T):
            text = b"".join(joint + part for joint, part in zip(joints, parts, strict=True))
            for pattern, replacement in JOINING_RULES:
                text = unicode.patterns.replace(text, pattern, replacement)
            translations[row, place] = text
        scores[row] = beams["scores"][own].mean(axis=0)
        first = own.stop
    return {"translations": translations, "scores": scores}


def _joint_before(sentence: bytes, unicode: Unicode) -> bytes:
    if unicode.patterns.matches(sentence, STARTS_PARAGRAPH):
        return PARAGRAPH_JOINT.encode()
    return JOINT.encode()
