"""Starts `tfseq-train` as real processes, alone or as workers, without paying for imports."""

import ctypes
import fcntl
import json
import multiprocessing
import os
import socket
import struct
import sys
import time

_CONTEXT = multiprocessing.get_context("forkserver")


def prepare():
    """Call this first, while the process has one thread. Returns whether its network is private.

    TensorFlow's workers listen on all interfaces, so they get a namespace with only loopback.
    """
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # Killed processes leak their locks.
    heavy = ["tfseq.jobs.train", "tfseq.cli.train", "matplotlib.figure", "sacrebleu"]
    _CONTEXT.set_forkserver_preload(heavy)
    new_network, new_user, set_flags, up = 0x40000000, 0x10000000, 0x8914, 0x41
    unshare, user, group = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(new_network):
        if not _may_map_ids() or unshare(new_network | new_user):
            return False
        _map_ids(user, group)
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    return True


def _map_ids(user, group):
    maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _may_map_ids():
    """Tries it in a child: some systems grant the namespace, but no rights in it."""
    user, group = os.getuid(), os.getgid()
    if (child := os.fork()) == 0:
        try:
            ctypes.CDLL(None).unshare(0x10000000)
            _map_ids(user, group)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _train(folder, log, environment, flags):
    from tfseq.cli.train import main

    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    sys.exit(main(flags))


class Job:
    """One start of a run.

    Args:
        folder: Holds config.py and the data.
        settings: Overrides for all workers, or a list with each one's. None does not start.
        workers: How many TF_CONFIG lists.
    """

    def __init__(self, folder, settings, workers=1):
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in listeners]}
        for listener in listeners:
            listener.close()
        self.processes, self._logs = [], []
        for index, own in enumerate(
            settings if isinstance(settings, list) else [settings] * workers
        ):
            if own is None:
                continue
            listing = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            environment = {"TF_CONFIG": json.dumps(listing if workers > 1 else {})}
            own = {"cache_dir": "cache", **own}
            flags = ["--config=config.py", *(f"--set={k}={v!r}" for k, v in own.items())]
            self._logs.append(folder / f"worker-{index}.log")
            arguments = (folder, self._logs[-1], environment, flags)
            self.processes.append(_CONTEXT.Process(target=_train, args=arguments, daemon=True))
            self.processes[-1].start()

    def wait_for(self, condition, seconds=600):
        """Returns True once `condition` holds, or False once a process has ended."""
        deadline = time.monotonic() + seconds
        while not condition():
            if not all(process.is_alive() for process in self.processes):
                return False
            if time.monotonic() > deadline:
                self.finish(0)
            time.sleep(0.002)
        return True

    def send(self, number, workers=None):
        for index, process in enumerate(self.processes):
            if (workers is None or index in workers) and process.is_alive():
                os.kill(process.pid, number)

    def finish(self, seconds=600):
        """Returns the exit statuses."""
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
        if any(process.is_alive() for process in self.processes):
            self.send(9)
            raise TimeoutError("a process hangs:\n" + "\n".join(self.logs()))
        return [process.exitcode for process in self.processes]

    def logs(self):
        return [path.read_text() if path.exists() else "" for path in self._logs]


def last_step(run):
    """Returns the step of the last whole line in a run's metrics."""
    try:
        return json.loads((run / "metrics.jsonl").read_bytes().rsplit(b"\n", 2)[-2])["step"]
    except (FileNotFoundError, IndexError, ValueError):
        return 0
