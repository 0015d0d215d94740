"""Noise, uncertainty, outlier flags and selection."""
