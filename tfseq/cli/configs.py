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
    return command.run(_list_or_copy, argv)


def _list_or_copy(flag_values: flags.FlagValues) -> None:
    if flag_values.copy:
        for name in flag_values.copy:
            _copy_config(name, Path(flag_values.output).expanduser())
    elif flag_values["output"].present:
        raise ConfigError("--output", "needs --copy NAME")
    else:
        _list_configs()


def _list_configs() -> None:
    """Prints each config's name, and the first line of its docstring."""
    configs = shipped_configs()
    width = max(len(name) for name in configs)
    for name, path in configs.items():
        docstring = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        summary = docstring.partition("\n")[0]
        print(f"{name:{width}}  {summary}")


def _copy_config(name: str, folder: Path) -> None:
    """Copies a config into `folder`, and prints the copy's path. An edited copy is not replaced."""
    configs = shipped_configs()
    source = configs.get(Path(name).stem)  # So "configs/rhn.py" works as well as "rhn".
    if source is None:
        raise ConfigError("--copy", unknown("config", name, configs))
    content = source.read_bytes()
    target = folder / source.name
    if target.exists() and target.read_bytes() != content:
        raise ConfigError(target, "exists and differs; move it, or set --output")
    folder.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    print(target)
