"""Installs each peer in an environment of its own, beside `.venv`."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "4345950"  # The commit that the benchmark compares with.

# tensorflow-addons imports on no TensorFlow after 2.15, which in turn needs Python 3.11 or older.
PACKAGES = {
    "torch": ["torch==2.13.0", "numpy"],
    "transformers": ["torch==2.13.0", "transformers"],
    "fasttext": ["fasttext==0.9.3", "numpy<2"],
    "reference": [
        "tensorflow==2.15.1",
        "tensorflow-addons==0.23.0",
        "returnn",
        "dm-tree",
        "setuptools",
    ],
}


def python_of(name: str) -> str:
    """Returns the interpreter of an environment, which is created on first use."""
    folder = ROOT / f".venv-{name}"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        print(f"installing {', '.join(PACKAGES[name])} into {folder}", file=sys.stderr)
        venv.create(folder.resolve(), with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
        done.touch()
    return str(python)


def release() -> Path:
    """Returns a folder with the package and the tools of RELEASE, which is built on first use."""
    folder = ROOT / f".venv-{RELEASE}"
    if not (folder / "tools").exists():
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
            subprocess.run(["tar", "x", "-C", source], input=archive, check=True)
            install = ["pip", "install", "-q", "--no-deps", "--upgrade", "--target", folder, source]
            subprocess.run([sys.executable, "-m", *install], check=True)
            subprocess.run(["tar", "x", "-C", folder, "tools"], input=archive, check=True)
    return folder
