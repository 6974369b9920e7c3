"""Finds the configs that come with tfseq."""

from pathlib import Path


def shipped_configs() -> dict[str, Path]:
    """Returns them by name. An installed package holds them; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
