"""Checks that tfseq gets the numbers of RETURNN, tensorflow-addons and transformers."""

import argparse
import sys
import tempfile
from pathlib import Path

from tfseq.core.process import prepare_libraries


def main() -> None:
    prepare_libraries()
    import parity_addons
    import parity_language_models
    import parity_returnn
    import parity_t5
    import parity_transformers
    import parity_whisper
    import parity_written

    checks = dict.fromkeys(parity_returnn.NETWORKS, parity_returnn.compare)
    checks |= dict.fromkeys(parity_addons.CHECKS, parity_addons.compare)
    checks |= dict.fromkeys(
        parity_transformers.MODELS, lambda *given: parity_transformers.compare(*given, options.text)
    )
    checks |= dict.fromkeys(parity_language_models.MODELS, parity_language_models.compare)
    checks |= dict.fromkeys(parity_t5.MODELS, parity_t5.compare)
    checks |= dict.fromkeys(parity_written.MODELS, parity_written.compare)
    checks |= dict.fromkeys(
        parity_whisper.MODELS, lambda *given: parity_whisper.compare(*given, options.audio)
    )
    parser = argparse.ArgumentParser("tools/parity", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(checks)}; default: all")
    parser.add_argument("--text", action="append", default=[], help="a file to compare ids on")
    parser.add_argument("--audio", action="append", default=[], help="a recording for Whisper")
    options = parser.parse_args()
    names = options.names or list(checks)
    for name in set(names) - set(checks):
        parser.error(f"unknown check {name!r}; choose from {', '.join(checks)}")
    results = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            results.append(checks[name](name, Path(folder)))
    sys.exit(0 if all(results) else 1)


main()
