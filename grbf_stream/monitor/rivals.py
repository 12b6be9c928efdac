"""When a relation is broken, which side of it is at fault? The one without which the mixture finds the rest likeliest.

This is reconstruction-based contribution (Alcala and Qin 2009), summed over the neurons, so it also heeds which
feature has left the range that it is known to have.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grbf_stream._compiled.panels import PANEL
from grbf_stream.arrays import Doubles
from grbf_stream.monitor.baseline import Baseline

TIED = 0.85  # the partial correlation at which another feature is as good an explanation
BETTER = 1.0  # the log odds, for each sample, at which it is a better one
HEAVY_TAILS = 30.0  # degrees of freedom, so that what neither feature explains does not decide between them
MOST = 3


class Rival(NamedTuple):
    """A feature that may be at fault in place of a blamed one. `expected` and `spread` are scaled as a baseline's."""

    column: int
    is_likelier: bool
    expected: float  # at the last sample, if the blamed feature is right
    spread: float


def of(
    normal: Baseline, rows: Doubles, j: int, is_faulty: NDArray[np.bool_], is_exempt: NDArray[np.bool_]
) -> list[Rival]:
    """The likeliest first, for feature j and its latest conditioned `rows`.

    The other features that are known to be faulty are left out, and an exempt one is never a rival.
    """
    mixture, first = normal.regimes, j & -PANEL
    panel = np.arange(first, min(first + PANEL, normal.features))
    with np.errstate(all="ignore"):
        z = (rows[:, panel] - normal.scaler.origin[panel]) * normal.scaler.per_unit[panel]
    is_known = (abs(z[-1]) < 1e9) & (normal.scaler.per_unit[panel] > 0) & (~is_faulty[panel] | (panel == j))
    is_modelled = mixture.diagonal[: mixture.count, panel].min(axis=0) > 0
    is_known &= is_modelled
    if is_known.sum() < 2 or not is_known[j - first]:
        return []
    columns, z = panel[is_known], z[(abs(z[:, is_known]) < 1e9).all(axis=1)][:, is_known]
    fields = _without(mixture.precision[: mixture.count, panel, : len(panel)].astype(float), is_known, is_modelled)
    diagonals = np.maximum(np.diagonal(fields, axis1=1, axis2=2), 1e-30)[:, None]
    deviations = z - mixture.centres[: mixture.count, None, columns]
    pulls = deviations @ fields
    squares = np.maximum((pulls * deviations).sum(axis=2, keepdims=True) - pulls**2 / diagonals, 0.0)
    answers = (
        mixture.log_weight[: mixture.count, None, None]
        - 0.5 * np.log(diagonals * normal.variances[columns])
        - 0.5 * (HEAVY_TAILS + len(columns)) * np.log1p(squares / HEAVY_TAILS)
    )
    own, merits = int(np.searchsorted(columns, j)), np.logaddexp.reduce(answers, axis=0).mean(axis=0)
    merits -= merits[own]
    winners, found = answers[:, -1].argmax(axis=0), list[Rival]()
    for k in np.argsort(-merits, kind="stable").tolist():
        r, diagonal = winners[k], diagonals[winners[k], 0]
        is_tied = abs(fields[r, k, own]) > TIED * np.sqrt(diagonal[k] * diagonal[own]) and merits[k] > -4 * BETTER
        is_likelier = bool(merits[k] > BETTER) and not found
        if k != own and not is_exempt[columns[k]] and (is_tied or is_likelier):
            found.append(
                Rival(int(columns[k]), is_likelier, z[-1, k] - pulls[r, -1, k] / diagonal[k], diagonal[k] ** -0.5)
            )
    return found[:MOST]


def _without(precisions: Doubles, is_kept: NDArray[np.bool_], is_modelled: NDArray[np.bool_]) -> Doubles:
    """Each neuron's precision for the features that are kept, with the others marginalised."""
    kept, is_gone = precisions[:, is_kept], is_modelled & ~is_kept
    across = kept[:, :, is_gone]
    gone = precisions[:, is_gone][:, :, is_gone] * (1.0 + 1e-5 * np.eye(is_gone.sum()))
    return kept[:, :, is_kept] - across @ np.linalg.solve(gone, across.swapaxes(1, 2))
