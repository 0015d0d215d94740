"""Intake, checks, and passes over blocks of rows."""
