"""Curves that can be fitted, one file per model."""
