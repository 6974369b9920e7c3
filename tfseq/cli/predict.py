"""Writes one result per input. A language model continues --prompt, or scores lines."""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.experiment_command import ExperimentCommand
from tfseq.errors import ConfigError
from tfseq.formats.files import STDIN
from tfseq.options import Positive, check_options, check_value, parameters

# Each task takes some of these, and holds their defaults.
_TASK_FLAGS = {
    "score": (flags.DEFINE_bool, "Print each input line after its log-probability, in nats."),
    "prompt": (flags.DEFINE_string, "The text to continue."),
    "length": (flags.DEFINE_integer, "How many symbols to add. Default: 300."),
    "temperature": (flags.DEFINE_float, "Lower is safer; 0 takes the likeliest. Default: 1."),
    "top_k": (flags.DEFINE_integer, "Draw from, or list, this many of the likeliest outputs."),
    "top_p": (flags.DEFINE_float, "Draw from the likeliest symbols that make up this share."),
    "beam_size": (flags.DEFINE_integer, "Hypotheses to search with. Default: the config's."),
    "n_best": (flags.DEFINE_integer, "Print this many translations, each with its score."),
    "format": (flags.DEFINE_string, "Of a tagger's input: conllu, conllx, columns or text."),
    "probabilities": (flags.DEFINE_bool, "Add each tag's probability."),
    "seed": (flags.DEFINE_integer, "Another seed gives another sample. Default: 0."),
}


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-predict", __doc__)
    command.add(flags.DEFINE_string, "input", None, "The file to read. Default: standard input.")
    command.add(
        flags.DEFINE_integer,
        "batch_size",
        64,
        "Inputs per batch; changes speed only. 1 answers each line at once.",
    )
    for name, (define, about) in _TASK_FLAGS.items():
        command.add(define, name, None, about)

    def action(given: flags.FlagValues) -> None:
        batch_size = check_value(given.batch_size, Positive, "--batch_size")
        experiment = command.experiment()
        schema = experiment.task_class.predict_options
        chosen = {name: given[name].value for name in _TASK_FLAGS if given[name].present}
        for name in chosen.keys() - parameters(schema).keys():
            raise ConfigError(f"--{name}", "does not apply to this kind of model; remove it")
        try:
            options = schema(**check_options(schema, chosen, ""))
        except ConfigError as error:
            raise ConfigError(f"--{error.place}", error.problem) from None
        task, _ = experiment.trained_task(given.checkpoint)
        path = STDIN if given.input in (None, "-") else Path(given.input)
        terminal = sys.stdout.isatty()
        for line in task.predict(options, path, batch_size):
            sys.stdout.buffer.write((_printable(line) if terminal else line) + b"\n")
            if terminal or batch_size == 1:
                sys.stdout.buffer.flush()

    return command.run(action, argv)


def _printable(line: bytes) -> bytes:
    """Keeps a model's bytes from acting as terminal commands. Pipes get them unchanged."""
    text = line.decode(errors="replace")
    controls = [*range(9), *range(11, 32), *range(127, 160)]
    return text.translate(dict.fromkeys(controls, "\ufffd")).encode()
