"""Losses, constraints and penalties."""
