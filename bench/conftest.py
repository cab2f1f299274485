import json

import pytest

from bench import report
from bench.turns import seconds

_RESULTS = pytest.StashKey[list]()


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["occfast"] = report.describe_machine(machine_info["cpu"].get("brand_raw", machine_info["machine"]))


@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_update_json(config, output_json):
    config.stash[_RESULTS] = json.loads(json.dumps(output_json, default=str))


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    if _RESULTS in config.stash:
        print("\n" + report.tables(config.stash[_RESULTS]))


@pytest.fixture
def enter(benchmark):
    """Enter the test as one contender of a piece of work. The report sets the contenders of a work side by side."""

    def enter(table, work, contender):
        benchmark.group = str(work)
        benchmark.extra_info.update(table=table, contender=contender)
        return benchmark

    return enter


@pytest.fixture
def race(benchmark):
    """Time occfast and the obvious way to do a piece of work, in turns. A test may hold several races."""

    def race(table, work, ours, obvious):
        def run():
            times = [1e3 * time for time in seconds(ours, obvious, rounds=200, budget=1.5)]
            benchmark.extra_info.setdefault("races", []).append((table, work, *times))

        run() if benchmark.stats else benchmark.pedantic(run)

    return race


@pytest.fixture
def say(capsys, request):
    def say(text):
        with capsys.disabled():
            print(f"\n{request.node.name}: {text}")

    return say
