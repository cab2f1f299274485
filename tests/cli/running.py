import shlex

from typer.testing import CliRunner

from occfast.cli import app


def run(command, *more, status=0):
    """What a command prints. An error must be one line, with no traceback."""
    result = CliRunner().invoke(app, [*shlex.split(command), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
