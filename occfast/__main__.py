"""`python -m occfast`."""

from occfast.cli import app

app(prog_name="occfast")
