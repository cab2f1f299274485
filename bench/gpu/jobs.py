"""Jobs that each have a process, since a fault on a GPU ruins the whole process in which it happens."""

import faulthandler
import fcntl
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.gpu import rehearsal

SKIPPED = 77  # A job's exit status.
_TIMING_SECONDS = 5  # Kept back, for each job that will be timed, from the time to prepare.


@dataclass(frozen=True)
class Job:
    """`function(session, *arguments)` prepares, beside other jobs, and returns an iterator of results.

    The results are drawn while no other job is at work, so that is where a job does its timing.
    """

    name: str
    function: Callable
    arguments: tuple = ()


@dataclass(frozen=True)
class Session:
    out: Path
    scratch: Path
    rehearsal: bool
    ready_by: float = 0  # A job that is still preparing at this time is ended, so that the others get timed.

    def record(self, **row):
        with open(self.out / "results.jsonl", "a", encoding="utf-8") as results:
            results.write(json.dumps(row) + "\n")

    def rows(self):
        return [json.loads(line) for line in (self.out / "results.jsonl").read_text(encoding="utf-8").splitlines()]


def _work(job, session, log):
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    # The lock is held until the process ends, for that too disturbs the GPU.
    machine = os.open(session.scratch / "machine", os.O_CREAT | os.O_RDWR)
    fcntl.flock(machine, fcntl.LOCK_SH)
    faulthandler.dump_traceback_later(max(session.ready_by - time.time(), 0.1), exit=True)
    torch.set_num_threads(1)
    if session.rehearsal:
        rehearsal.stand_in_for_the_gpu()
    results = job.function(session, *job.arguments)
    faulthandler.cancel_dump_traceback_later()
    if results is not None:
        fcntl.flock(machine, fcntl.LOCK_UN)
        fcntl.flock(machine, fcntl.LOCK_EX)
        for row in results:
            session.record(**row)


def _run(job, session, deadline):
    start, outcome, output = time.time(), "out of time", ""
    if start < session.ready_by:
        with tempfile.NamedTemporaryFile("r", errors="replace") as log:
            process = multiprocessing.get_context("forkserver").Process(target=_work, args=(job, session, log.name))
            process.start()
            process.join(deadline - start)
            late = process.is_alive()
            process.kill()
            process.join()
            output = log.read()
        if not (late or "Timeout (" in output):
            outcome = {0: "passed", SKIPPED: "skipped"}.get(process.exitcode, "failed")
    with open(session.out / "log.txt", "a", encoding="utf-8") as log:
        log.write(f"===== {job.name}: {outcome}\n{output}")
    session.record(kind="job", name=job.name, outcome=outcome, seconds=time.time() - start)
    print(f"{outcome:>11}  {job.name}", flush=True)


def run_all(jobs, session, deadline, at_once, timed):
    """Run jobs until the deadline. Timed ones go in waves, or a newcomer would keep those that are ready waiting."""
    # With a GPU, importing more than torch could start CUDA, which does not survive a fork.
    multiprocessing.set_forkserver_preload(["torch._dynamo" if session.rehearsal else "torch"])
    for wave in [jobs[first : first + at_once] for first in range(0, len(jobs), at_once)] if timed else [jobs]:
        kept_back = min(_TIMING_SECONDS * len(wave), max(deadline - time.time(), 0) / 2) if timed else 0
        its_session = Session(session.out, session.scratch, session.rehearsal, deadline - kept_back)
        with ThreadPoolExecutor(at_once) as threads:
            for running in [threads.submit(_run, job, its_session, deadline) for job in wave]:
                running.result()
