"""Lists the shipped configs, or copies one out to edit."""

import ast
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.command import Command
from tfseq.config.loader import shipped_configs
from tfseq.core.errors import ConfigError, unknown


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("tfseq-configs", __doc__)
    command.add(flags.DEFINE_multi_string, "copy", None, "A config's name; can be repeated.")
    command.add(flags.DEFINE_string, "output", "configs", "The folder to copy to.")

    def action(given: flags.FlagValues) -> None:
        known = shipped_configs()
        if given["output"].present and not given.copy:
            raise ConfigError("--output", "needs --copy NAME")
        for name in given.copy or ():
            if (source := known.get(Path(name).stem)) is None:
                raise ConfigError("--copy", unknown("config", name, known))
            target = Path(given.output).expanduser() / source.name
            if target.exists() and target.read_bytes() != source.read_bytes():
                raise ConfigError(target, "exists and differs; move it, or set --output")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
            print(target)
        width = max(map(len, known))
        for name, path in () if given.copy else known.items():
            about = ast.get_docstring(ast.parse(path.read_bytes())) or ""
            print(f"{name:{width}}  {about.splitlines()[0]}")

    return command.run(action, argv)
