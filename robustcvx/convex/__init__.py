"""The convex engine: an exact presolve in front of cvxpy."""
