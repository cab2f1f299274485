"""The script behind `make gpu-check`, so that its first run on a GPU is not its first run."""

import os
import subprocess
import sys
import time

import pytest

from bench.gpu import check, summary
from bench.gpu.jobs import Job, Session, run_all


def test_the_whole_check_runs_in_the_interpreter(tmp_path):
    command = [sys.executable, "-m", "bench.gpu.check", "--rehearse", "--seconds", "9000", "--out", tmp_path]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr + (tmp_path / "log.txt").read_text()
    outcomes = summary.outcomes(Session(tmp_path, tmp_path, True).rows())
    assert {outcome for name, outcome in outcomes.items() if "test_card" not in name} == {"passed"}
    assert len(outcomes) > len(check.STAGES)
    page = (tmp_path / "summary.md").read_text()
    for part in ("no figure here is a measurement", "In a CUDA graph", "Peak memory", "longest kernels", "the best of"):
        assert part in page


def crash(session):
    os._exit(3)


def hang(session):
    time.sleep(600)


def succeed(session):
    return [{"kind": "result"}]


def test_a_job_that_crashes_or_hangs_does_not_stop_the_rest(tmp_path):
    session = Session(tmp_path, tmp_path, rehearsal=False)
    run_all([Job("crash", crash), Job("succeed", succeed)], session, time.time() + 600, at_once=2, timed=True)
    run_all([Job("hang", hang), Job("too late", succeed)], session, time.time() + 0.5, at_once=1, timed=False)
    expected = {"crash": "failed", "succeed": "passed", "hang": "out of time", "too late": "out of time"}
    assert summary.outcomes(session.rows()) == expected
    assert session.rows().count({"kind": "result"}) == 1


@pytest.mark.parametrize(("peers", "ratio"), [(3, "| 2.00 |"), (2, "|  |")])
def test_a_ratio_is_against_the_best_peer_and_only_if_all_ran(peers, ratio):
    times = [("occfast", 1), ("plain eager", 9), ("tuned eager", 4), ("torch.compile", 2)][: 1 + peers]
    rows = [{"kind": "model", "case": "c", "measure": "graph", "contender": name, "value": t} for name, t in times]
    assert summary.summarise(rows).strip().endswith(ratio)
