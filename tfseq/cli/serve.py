"""Serves an export of either format as the model `tfseq`, with TF Serving's REST requests.

PATH is an export, or the folder of its versions, of which the latest is taken.
"""

import dataclasses
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfseq.cli.command import Command
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.lite import load
from tfseq.lite.server.limits import Limits
from tfseq.lite.server.rest import DEFAULT_PORT, MODEL_PATH
from tfseq.serving.versions import latest_version, version_of

_SHUTDOWN_SECONDS = 10  # So long, open requests may go on after a signal.
_MAX_CONNECTIONS = 256  # Further ones get the status 503, so that waiting requests stay bounded.


class _ServeCommand(Command):
    usage = "PATH [flags]"
    num_positional = 1


def main(argv: Sequence[str] | None = None) -> int:
    command = _ServeCommand("tfseq-serve", __doc__)
    command.add(flags.DEFINE_integer, "port", DEFAULT_PORT, "The port, or 0 for a free one.")
    about_host = "The address to listen on. Anyone who reaches it can ask the model."
    command.add(flags.DEFINE_string, "host", "127.0.0.1", about_host)
    command.add(flags.DEFINE_integer, "batch_size", 32, "The most rows that are merged.")
    command.add(flags.DEFINE_integer, "max_rows", 1024, "The most rows of a request.")
    command.add(flags.DEFINE_integer, "max_bytes", 1 << 23, "The most bytes of a request.")
    command.add(flags.DEFINE_integer, "max_symbols", 1 << 14, "The most that a request samples.")
    about_threads = "The threads of one call. Default: 1 for a light export, and else all cores."
    command.add(flags.DEFINE_integer, "threads", None, about_threads)
    return command.run(lambda flag_values: _serve(command.positional, flag_values), argv)


def _serve(paths: Sequence[str], flag_values: flags.FlagValues) -> None:
    if not paths:
        raise ConfigError("PATH", "is missing; name the folder that tfseq-export printed")
    limit_names = [field.name for field in dataclasses.fields(Limits)]
    for name in [*limit_names, "threads"]:
        value = flag_values[name].value
        if value is not None and value < 1:
            raise ConfigError(f"--{name}", f"is {value}; give at least 1")
    export = latest_version(Path(paths[0]).expanduser()).absolute()
    try:
        import uvicorn

        from tfseq.lite.server.app import make_app
    except ImportError as error:
        fix = 'install the extra "serve", as in pip install ".[serve]"'
        raise ConfigError("tfseq-serve", f"needs {error.name}; {fix}") from None

    with _bound_socket(flag_values.host, flag_values.port) as listener:
        version = "1" if version_of(export) is None else export.name
        limits = Limits(**{name: flag_values[name].value for name in limit_names})
        app = make_app(_signatures(export, flag_values.threads), version, limits)
        host, port = listener.getsockname()[:2]
        if listener.family == socket.AF_INET6:
            host = f"[{host}]"
        log.info("serving %s", export)
        print(f"http://{host}:{port}{MODEL_PATH}:predict", flush=True)
        config = uvicorn.Config(
            app,
            log_level="warning",
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _signatures(export: Path, threads: int | None) -> Mapping[str, Any]:
    if (export / "saved_model.pb").exists():
        from tfseq.lite.server.saved_model import load_signatures

        return load_signatures(export, threads)
    return load(export, threads or 1).signatures


def _bound_socket(host: str, port: int) -> socket.socket:
    """Takes the port before the model is loaded, so that a busy one is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        problem = f"cannot listen on {host} at {port} ({error}); choose another port or --host"
        raise ConfigError("--port", problem) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms.
    return listener
