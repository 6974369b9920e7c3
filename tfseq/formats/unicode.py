"""Facts about scripts and spellings. Both `re` and RE2 can read the character classes."""

import re
import unicodedata
from collections.abc import Iterable

HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between their words.
UNSPACED = f"\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u3098\u309b-\u30ff\uff66-\uff9f{HAN}"


def share_of(script: str, texts: Iterable[str]) -> float:
    """Returns the share of the letters of `texts` that are in the character class `script`."""
    letters = "".join(filter(str.isalpha, "".join(texts)))
    return len(re.findall(f"[{script}]", letters)) / max(1, len(letters))


def label_key(label: str) -> str:
    """Returns a key that is equal for spellings of one label, as 1.0 and 1, or TRUE and true."""
    if label.lower() in ("true", "false"):
        return label.lower()
    composed = unicodedata.normalize("NFC", label)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", composed)
