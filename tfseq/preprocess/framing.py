"""How a pretrained model wants its pieces framed, as in [CLS] first [SEP] second [SEP]."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

from tfseq.core.errors import ConfigError
from tfseq.preprocess.plain.log_mel import MelSettings, TargetRules

PromptName = Literal["query", "document"]


@dataclasses.dataclass(frozen=True)
class Framing:
    """What a pretrained model's files say about its input, beside the vocabulary.

    Attributes:
        before: The ids before a text.
        between: The ids between the two texts of a pair.
        after: The ids after the last text.
        max_length: The most ids that the model takes at a time, with those above.
        prompt: What goes before every text, or before the first of a pair.
        truncation_side: Where a text that is too long is cut.
        query_prompt: What replaces `prompt` for a query, unless it is None.
        document_prompt: The same for a document, which is what a query is to find.
        pools_prompt: False if the model leaves a prompt's pieces out of a text's vector. tfseq
            cannot do that, so it refuses to use such a prompt.
    """

    before: Sequence[int]
    between: Sequence[int]
    after: Sequence[int]
    max_length: int
    prompt: str = ""
    truncation_side: Literal["left", "right"] = "right"
    query_prompt: str | None = None
    document_prompt: str | None = None
    pools_prompt: bool = True

    def prompt_for(self, name: PromptName | None) -> str:
        """Returns what goes before a query, a document, or with None any other text."""
        prompts = {"query": self.query_prompt, "document": self.document_prompt, None: None}
        prompt = prompts[name]
        if prompt is None:
            return self.prompt
        if prompt and not self.pools_prompt:
            problem = "would be left out of the pooling by include_prompt, which tfseq cannot do"
            fix = "train with it set to '', or use another model"
            raise ConfigError(f"pretrained_opts.{name}_prompt", f"{problem}; {fix}")
        return prompt


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpeechFraming(Framing):
    """What the files of a pretrained recogniser say about its features and its transcripts.

    Attributes:
        target_rules: Their `prefix` begins with the ids of all `languages`, if there are any.
        languages: The id of each language, by its code, such as "de".
    """

    mel: MelSettings
    target_rules: TargetRules
    languages: Mapping[str, int]
