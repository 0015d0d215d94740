"""A basis in which the design matrix is well conditioned, and the check that the fit is determined.

Each round replaces the basis F by F·V·Λ^(−1/2), from the eigenvectors of the Gram matrix of X·F. A round
gains seven digits of condition, so a few are as good as a QR factorisation, and are sums over blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from robustcvx.arrays import Array, weighted
from robustcvx.convex.system import Frame, System
from robustcvx.data.rows import Rows
from robustcvx.errors import SpecError
from robustcvx.models.design import Design
from robustcvx.models.matrix import Matrix

_PLAIN = 1e3  #: up to this condition of the Gram matrix, scaling the columns is enough
_SINGULAR = 3e12  #: beyond this condition of the matrix, rounding decides the fit


def whiten(
    rows: Rows, operator: Callable[[Array], Matrix], size: int, block: int, extra: Array | None = None
) -> tuple[System, Array]:
    """The system, and the directions (as columns) that its rows leave free.

    ``extra`` holds rows that also determine coefficients: penalties and equalities.
    """
    raw = System(rows, Frame(operator, np.eye(size), block))
    count = max(3000, 40 * size)
    sample = raw if raw.is_small and rows.count <= 4 * count else raw.on(rows.sample(count))
    gram = _gram(sample)
    is_even = _is_plain(gram) and (sample is raw or _has_light_tails(sample, gram))
    if sample is not raw and not is_even:
        gram = _gram(raw)
    lengths = np.sqrt(np.diagonal(gram))
    lengths = np.where(lengths > 0, lengths, lengths.max() or 1.0)
    if is_even or _is_plain(gram):
        if lengths.min() > 0.05 and lengths.max() < 3:  # close enough: keep the matrices already built
            raw.frame = replace(raw.frame, is_uneven=not is_even, lengths=lengths)
            return raw, np.empty((size, 0))
        return System(rows, Frame(operator, np.diag(1 / lengths), block, not is_even)), np.empty((size, 0))

    scaled = np.diag(1 / lengths)
    system, free = _refine(rows, Frame(operator, scaled, block, True), scaled @ gram @ scaled, None)
    if free.size and extra is not None and len(extra):
        norms = np.linalg.norm(extra @ scaled, axis=1)
        extra = extra[norms > 0] / norms[norms > 0, None] * 1e-3
        return _refine(rows, Frame(operator, scaled, block, True), scaled @ gram @ scaled, extra)
    return system, free


def _gram(system: System) -> Array:
    (gram,) = system.sum(lambda view: (view.gram(),))
    if not np.isfinite(gram).all():
        raise SpecError(
            "The model's matrix is not finite at some x, or beyond 1e150. Check x, sigma and the model."
        )
    return np.asarray(gram / system.rows.total)


def _is_plain(gram: Array) -> bool:
    lengths = np.sqrt(np.diagonal(gram))
    if not (lengths > 0).all():
        return False
    scaled = gram / lengths / lengths[:, None]
    scaled.flat[:: len(gram) + 1] -= np.abs(scaled).sum(axis=0).max() / _PLAIN  # bounds the top eigenvalue
    return bool(lapack.dpotrf(scaled, 1)[1] == 0)


def _has_light_tails(sample: System, gram: Array) -> bool:
    """Whether no row of the sample carries much of a coefficient, which would hint at worse outside it."""
    view = sample.whole
    leverage = view.matrix.lengths(np.linalg.inv(np.linalg.cholesky(gram))) ** 2
    return bool(weighted(leverage, view.weights).max() < 0.15 * sample.rows.total)


def _refine(rows: Rows, frame: Frame, gram: Array, extra: Array | None) -> tuple[System, Array]:
    scaled, mixing = frame.basis, np.eye(len(gram))
    for _ in range(4):
        if extra is not None:
            gram = gram + (extra @ frame.basis).T @ (extra @ frame.basis)
        values, vectors = np.linalg.eigh(gram)
        mixing = mixing @ vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1] or 1e-14))
        directions, stretch, _ = np.linalg.svd(mixing)
        is_free = stretch > _SINGULAR * min(stretch[-1], 1.0)
        if is_free.any():  # this basis serves problems that other terms determine
            usable = directions * np.where(stretch > 1e6, 1.0, stretch)
            free = np.where(np.abs(directions[:, is_free]) > 1e-3, directions[:, is_free], 0)
            return System(rows, replace(frame, basis=scaled @ usable)), scaled @ free
        frame = replace(frame, basis=scaled @ mixing)
        if values[0] > 1e-11 * values[-1]:
            break
        gram = _gram(System(rows, frame))
    return System(rows, frame), np.empty((len(gram), 0))


def stiffened(system: System, penalty: Array) -> System:
    """The system in a basis that also tames ‖penalty · c‖², where that outweighs the mean of r²."""
    if np.square(penalty @ system.frame.basis).sum() < _PLAIN:
        return system
    stacked = np.vstack([penalty, inverse(system.frame.basis)])
    lengths = np.linalg.norm(stacked, axis=0)
    _, stretch, directions = np.linalg.svd(stacked / lengths, full_matrices=False)
    basis = directions.T / np.maximum(stretch, 1e-15) / lengths[:, None]
    return System(system.rows, replace(system.frame, basis=basis, lengths=1.0))


def inverse(basis: Array) -> Array:
    """Accurate also when the coefficients have very different units."""
    lengths = np.linalg.norm(basis, axis=1)
    return np.linalg.inv(basis / lengths[:, None]) / lengths


def bases_for_functions(system: System) -> list[System]:
    """The system, and, if its basis is very uneven, the same in one that is not.

    The user's functions are about the model's own coefficients. Where they hold a direction that the data
    barely see, a basis that suits the data blurs them.
    """
    least = 1 / np.linalg.norm(inverse(system.frame.basis), 2)
    if np.linalg.norm(system.frame.basis, 2) < 1e3 * least:
        return [system]
    return [system, stiffened(system, np.eye(system.size) / (30 * least))]


def undetermined(design: Design, rows: Rows, free: Array) -> SpecError:
    """The error that names the coefficients which the data leave free."""
    is_free = np.count_nonzero(free, axis=1) > 0
    terms = [term for term in design.terms if is_free[term.inner].any()]
    advice = None
    if len(terms) == 1:
        x = terms[0].x(rows.held.x)
        own = is_free[terms[0].inner]
        own = own if terms[0].dropped is None else np.insert(own, terms[0].dropped, False)
        advice = terms[0].model.explain_rank(len(np.unique(x, axis=0)), own)
    if advice is None:
        report = design.report_matrix
        is_named = (np.abs(report @ free) > 1e-6 * (np.abs(report) @ np.abs(free))).any(axis=1)
        names = [name for name, bad in zip(design.names, is_named, strict=True) if bad]
        listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        if len(names) > 1:
            advice = f"the columns {listed} are linearly dependent, so drop {free.shape[1]} of them"
        else:
            advice = f"the column {listed} is constant, or zero, on the rows in use, so drop it"
    return SpecError(
        f"The data do not determine the model {design.model!r}: {advice}. A penalty would also do."
    )
