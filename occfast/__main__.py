"""`python -m occfast` is the `occfast` command."""

from occfast.cli import main

main()
