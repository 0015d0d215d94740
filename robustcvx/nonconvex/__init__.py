"""Nonconvex losses and nonlinear models."""
