"""What a run stores about the way that its language model is asked, and ends its answers."""

import dataclasses

# A model that learns from scratch has these two of ASCII's control characters around each answer.
START_OF_TEXT = "\x02"
END_OF_TEXT = "\x03"

# The template of a model that has none. SEPARATOR follows each message that is no answer.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else SEPARATOR }}{% endfor %}"
)


@dataclasses.dataclass(frozen=True)
class ChatFormat:
    """The defaults are those of a model that has learned only running text.

    Attributes:
        template: The Jinja source that makes a text of `messages`, if there is one.
        named_tokens: The spellings that a template may use, by names such as "eos_token".
        control_tokens: The spellings of the tokens that only a template may produce.
        end_ids: The symbols that end a completion.
        is_default: Whether the run has trained on answers, so that prompts take this format.
    """

    template: str | None = None
    named_tokens: dict[str, str] = dataclasses.field(default_factory=dict)
    control_tokens: list[str] = dataclasses.field(default_factory=list)
    end_ids: list[int] = dataclasses.field(default_factory=list)
    is_default: bool = False


def plain_template(separator: str) -> str:
    return _PLAIN_TEMPLATE.replace("SEPARATOR", repr(separator))
