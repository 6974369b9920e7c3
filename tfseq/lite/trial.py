"""Answers pickled requests with the export in the working directory, to verify it.

The export runs this module of its copied runtime in a process of its own.
"""

import pickle
import sys

from tfseq.lite.model import load

if __name__ == "__main__":
    for name in ("keras", "tensorflow", "tfseq"):
        if name in sys.modules:
            sys.exit(f"an import of {name}")
        sys.modules[name] = None  # type: ignore[assignment]  # To import it then fails.
    signatures = load(".").signatures
    requests = pickle.load(sys.stdin.buffer)
    answers = [signatures[name](**request) for name, request in requests]
    pickle.dump(answers, sys.stdout.buffer)
