"""Two workers on loopback. test_workers.py runs this in a process with a network of its own."""

import json
import signal
import sys
from pathlib import Path

import processes
from processes import Job, last_step
from tiny import write_case


def outcome(job):
    return list(zip(job.finish(300), job.logs(), strict=True))


def main(folder):
    processes.prepare()
    found = {}
    write_case(folder, "translator")
    found["translator"] = outcome(Job(folder, {"model": "translator"}, 2))

    write_case(folder, "classifier")
    endless, run = {"num_steps": 10**6, "eval_steps": 10**6, "save_steps": 3}, folder / "run"
    for name, number in (("sigterm", signal.SIGTERM), ("killed", signal.SIGKILL)):
        step, job = last_step(run), Job(folder, endless, 2)
        job.wait_for(lambda step=step: last_step(run) > step + 3)
        job.send(number, [1])
        found[name] = outcome(job)
    found["absent"] = outcome(Job(folder, [{"worker_timeout": 1}, None], 2))
    found["unshared"] = outcome(Job(folder, [endless, {**endless, "model": "elsewhere"}], 2))
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
