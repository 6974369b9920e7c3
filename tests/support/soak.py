"""Kills each task's training at random moments, and compares it with an undisturbed run."""

import argparse
import collections
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import processes
from processes import Job, last_step
from tiny import CASES, write_case

LAYOUTS = {"one": (1, 1), "replicas": (2, 1), "workers": (2, 2)}  # Replicas in all, and workers.
MOMENTS = ("saving", "training", "sigterm", "training", "starting")


def record(run):
    """Returns all that must not depend on a kill."""
    import numpy as np
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    with np.load(max(run.glob("checkpoints/*.npz"))) as archive:
        found = {name: archive[name].tobytes() for name in archive if name != "record.json"}
        found["best"] = json.loads(archive["record.json"])["progress"]["best_steps"]
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    no_timings = {"tokens_per_second": 0, "input_seconds": 0, "network_seconds": 0}
    found["metrics.jsonl"] = [line | no_timings for line in lines]
    for split in ("train", "dev"):
        events = EventAccumulator(str(run / "tensorboard" / split), {"tensors": 0}).Reload()
        points = events.Tensors("score")
        found[f"{split} curve"] = [(e.step, make_ndarray(e.tensor_proto).item()) for e in points]
    found["unfinished files"] = list(run.rglob("*partial"))
    return found


def disturb(job, run, moment, step, rng):
    """Ends a job at or after `step`. Returns False if it has finished first."""
    if moment == "starting":
        time.sleep(rng.uniform(0, 2))
        job.send(signal.SIGKILL)
        return any(job.finish())
    log, began = run / "train.log", time.time()
    running = job.wait_for(lambda: log.exists() and log.stat().st_mtime > began)
    running = running and job.wait_for(lambda: (run / "metrics.jsonl").exists())
    running = running and job.wait_for(lambda: (run / "metrics.jsonl").stat().st_mtime > began)
    running = running and job.wait_for(lambda: last_step(run) >= step)
    if moment == "saving":
        running = running and job.wait_for(lambda: any(run.glob("checkpoints/.*partial")))
    else:
        time.sleep(rng.uniform(0, 0.05))
    one = [rng.randrange(len(job.processes))]
    if running and moment == "sigterm":
        job.send(signal.SIGTERM, one)
    elif running:  # A survivor has to exit by itself.
        job.send(signal.SIGKILL, one if moment == "training" else None)
    statuses = job.finish()
    expected = {143} if moment == "sigterm" else {-9, 1}
    for status, text in zip(statuses, job.logs(), strict=True):
        lost = status != 1 or "another worker" in text
        if status not in {0, *expected} or not lost or "Traceback" in text or "damaged" in text:
            sys.exit(f"after {moment}, a process ended with {status}:\n{text[-2000:]}")
    return any(statuses)


def soak(folder, task, layout, kills, rng):
    """Returns whether every disturbed run ended as the undisturbed one."""
    write_case(folder, task)
    (replicas, workers), run, steps = LAYOUTS[layout], folder / "run", 20 + 10 * kills
    settings = dict(replicas=replicas, num_steps=steps, eval_steps=steps // 3, save_steps=4)
    settings.update(cleanup_old_models={"keep_last_n": 1, "keep_best_n": 1, "keep": []})

    def complete():
        job = Job(folder, settings, workers)
        if any(job.finish()):
            sys.exit("\n".join([f"statuses {job.finish()}", *(x[-2000:] for x in job.logs())]))
        found = record(run)
        shutil.rmtree(run)
        return found

    expected, done, differences = complete(), collections.Counter(), set()
    while done.total() < kills:
        for step in sorted(rng.sample(range(1, steps - 15), kills - done.total())):
            moment = MOMENTS[done.total() % len(MOMENTS)]
            if not disturb(Job(folder, settings, workers), run, moment, step, rng):
                break
            done[moment] += 1
        found = complete()
        differences |= {
            name for name in {*found, *expected} if found.get(name) != expected.get(name)
        }
    verdict = f"DIFFERS in {', '.join(sorted(differences))}" if differences else "identical"
    moments = ", ".join(f"{count} {moment}" for moment, count in done.items())
    print(f"{task:24}{layout:10}{done.total()} kills ({moments}): {verdict}", flush=True)
    return not differences


def main():
    parser = argparse.ArgumentParser("tools/soak", description=__doc__)
    parser.add_argument("--task", action="append", choices=CASES, help="default: all")
    parser.add_argument("--layout", action="append", choices=LAYOUTS, help="default: all")
    parser.add_argument("--kills", type=int, default=20, help="for each task and layout")
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    options, results = parser.parse_args(), []
    if not processes.prepare():
        print(
            "no private network namespace: the workers' ports are open to others", file=sys.stderr
        )
    for task in options.task or CASES:
        for layout in options.layout or LAYOUTS:
            with tempfile.TemporaryDirectory() as folder:
                rng = random.Random(f"{options.seed} {task} {layout}")
                results.append(soak(Path(folder), task, layout, options.kills, rng))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
