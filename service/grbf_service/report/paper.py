"""The counterparts of the paper's Figures 5 to 8, and its comparison of networks, for any labelled data."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from grbf_service.errors import ServiceError
from grbf_service.inputs.files.chunks import Chunk
from grbf_service.report.chart import FAINT, INK, LIMIT
from grbf_stream.arrays import Doubles
from grbf_stream.classic import BMLC, CATC, ExtendedGRBF, RBFNetwork
from grbf_stream.classic.annealing import Step


class Half(NamedTuple):
    X: Doubles
    y: np.ndarray


def halves(chunks: list[Chunk]) -> tuple[Half, Half]:
    labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
    if len(labels) < len(chunks) or any(chunk.features != chunks[0].features for chunk in chunks):
        raise ServiceError("the figures need the same features throughout, and labels: name their column with --label")
    X, y = np.concatenate([chunk.values for chunk in chunks]), np.concatenate(labels)
    X = X[:, np.isfinite(X).any(axis=0)]
    if lacking := np.count_nonzero(~np.isfinite(X).all(axis=1) | np.equal(y, np.array(None))):
        raise ServiceError(
            f"{lacking:,} rows lack a value or a label, and the published networks need all: remove them"
        )
    middle, y = len(X) // 2, y.astype(str)
    if unseen := set(y[middle:]) - set(y[:middle]):
        raise ServiceError(f"the first half, which is trained on, has no {str(min(unseen))!r}: shuffle the rows")
    return Half(X[:middle], y[:middle]), Half(X[middle:], y[middle:])


def compare(data: tuple[Half, Half], neurons: int | None) -> Iterator[tuple[str, float, float, float]]:
    """Each network's recognition rates on the two halves, and its seconds of training, with the same M."""
    neurons = neurons or len(BMLC(rank=0).fit(*data[0]).centres_)
    for kind in (BMLC, CATC, ExtendedGRBF, RBFNetwork):
        started = time.perf_counter()
        network: Any = kind(neurons).fit(*data[0])
        seconds = time.perf_counter() - started
        yield f"{kind.__name__}, M = {neurons}", network.score(*data[0]), network.score(*data[1]), seconds


def draw(data: tuple[Half, Half], neurons: int | None, path: Path) -> None:
    network, points = BMLC(neurons), []

    def measure(step: Step) -> None:
        if step.stage in ("multivar", "settling"):
            points.append([(network.score_samples(half.X).mean(), 100 * network.score(*half)) for half in data])

    network.fit(*data[0], on_step=measure)
    figure = Figure(figsize=(11, 8), layout="constrained")
    (fifth, sixth), (seventh, eighth) = figure.subplots(2, 2)
    _annealing(fifth, [step for step in network.history_ if step.stage == "univar"], "σ", "Fig. 5: Univar")
    fifth.axvline(network.sigma_f_, color=LIMIT, ls=":", label=f"σ_f = {network.sigma_f_:.2f}")
    _annealing(sixth, [step for step in network.history_ if step.stage == "multivar"], "μ", "Fig. 6: Multivar")
    for found, name, marker, colour in zip(
        np.swapaxes(points, 0, 1), ("training", "test"), "D^", (INK, LIMIT), strict=True
    ):
        seventh.plot(*found.T, marker, color=colour, ms=5, label=f"{name} half")
    seventh.set(title="Fig. 7: recognition during Multivar", xlabel="mean ln A", ylabel="recognition rate (%)")
    train = data[0].X
    noise = np.random.default_rng(0).uniform(train.min(axis=0), train.max(axis=0), train.shape)
    scores = [np.sort(network.score_samples(X)) for X in (train, data[1].X, noise)]
    rejected = np.mean(scores[2] < scores[0][len(train) // 1000])
    names = "training half", "test half", f"uniform noise: {rejected:.1%} rejected at α = 0.1%"
    for found, name, colour in zip(scores, names, (INK, LIMIT, "grey"), strict=True):
        eighth.plot(found, np.linspace(0, 1, len(found)), color=colour, label=name)
    eighth.set(title="Fig. 8: the novelty threshold", xlabel="ln ε", ylabel="P(ln A ≤ ln ε)", ylim=(-0.02, 1.3))
    eighth.set(xlim=(min(np.quantile(found, 0.02) for found in scores), None), yticks=np.linspace(0, 1, 6))
    for axis in (fifth, sixth, seventh, eighth):
        axis.legend(frameon=False, loc="upper left" if axis is eighth else "best")
    try:
        figure.savefig(path, dpi=90)
    except ValueError as error:
        raise ServiceError(f"cannot write {path}: {error}") from None


def _annealing(axis: Any, steps: list[Step], parameter: str, title: str) -> None:
    values = [step.value for step in steps]
    axis.plot(values, [step.by_class for step in steps], "--", color=FAINT, lw=1)
    axis.lines[0].set_label("each class")
    axis.plot(values, [step.log_likelihood for step in steps], color=INK, lw=2.5, label="all classes")
    axis.set(
        title=title, xlabel=f"{parameter} (annealed from right to left)", ylabel="mean ln A, scaled units", xscale="log"
    )
    axis.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if max(values) < 100 * min(values) else (1,)))
    axis.xaxis.set(major_formatter=ticker.StrMethodFormatter("{x:g}"), minor_formatter=ticker.NullFormatter())
