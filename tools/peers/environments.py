"""Installs each peer in an environment of its own, beside `.venv`."""

import dataclasses
import os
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
    "keras-hub": ["keras-hub==0.32.0", "keras<3.16", "tensorflow"],  # It fails on Keras 3.16.
    "fasttext": ["fasttext==0.9.3", "numpy<2"],
    "onnx": ["onnxruntime==1.32.0", "tokenizers==1.0.1", "huggingface_hub"],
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


@dataclasses.dataclass(frozen=True)
class Version:
    """This checkout, or the release. Each is run with its own configs and its own scripts."""

    is_release: bool = False

    def environment(self) -> dict[str, str]:
        # These variables pin OpenBLAS to an old kernel, which would flatter each share of its rate.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        if self.is_release:
            variables["PYTHONPATH"] = str(release())
        return variables

    def config(self, path: str) -> str:
        """Returns this version's copy of a config of the checkout."""
        if not self.is_release:
            return path
        folder = release() / "tools" / "peers"
        if Path(path).parent == ROOT / "configs":
            folder = release() / "tfseq" / "configs"
        return str(folder / Path(path).name)

    def script(self, name: str) -> Path:
        # Only this script reaches into tfseq's internals, which differ between versions.
        if self.is_release and name == "with_tfseq.py":
            return release() / "tools" / "peers" / name
        return Path(__file__).with_name(name)

    def label(self, label: str) -> str:
        if self.is_release:
            return f"  at {RELEASE}"
        return label
