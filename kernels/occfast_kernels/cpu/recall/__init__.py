"""Robust recall: the paper's iteration (`paper`) and the default for images (`spatial`)."""
