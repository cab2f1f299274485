import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from occfast.cli import app


@pytest.fixture
def failing_command(monkeypatch):
    monkeypatch.setattr(app, "registered_commands", [])

    @app.command()
    def fail():
        raise ValueError("[bold]size[/bold] must be\npositive")


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "occfast", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage: occfast" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "numba", "sklearn", "matplotlib", "PIL"}


def test_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"occfast {version('occfast')}\n"


def test_a_users_error_is_one_line(failing_command):
    result = CliRunner().invoke(app, ["fail"])
    assert (result.exit_code, result.output) == (1, "Error: [bold]size[/bold] must be positive\n")


def test_the_traceback_is_there_on_request(failing_command):
    assert isinstance(CliRunner().invoke(app, ["--traceback", "fail"]).exception, ValueError)
