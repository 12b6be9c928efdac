"""A key's chart: its signals, the log-likelihood against its threshold, and the warm-up, with alerts shaded."""

import io
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from grbf_service.engine import scored
from grbf_service.report.trace import Trace
from grbf_service.terminal import printable
from grbf_wire.events import Alert

MOST_SIGNALS = 10
MOST_SHADED = 200
INK, FAINT, LIMIT = "#1f4e79", "#a9bfd4", "#c0392b"
SHADES = {
    "novel": "#e74c3c",
    "known fault": "#8e44ad",
    "drift": "#e67e22",
    "stuck": "#16a085",
    "silent": "#7f8c8d",
    "missing": "#2980b9",
    "limit": "#922b21",
}

_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "axes.spines.top": False}
_STYLE |= {"axes.spines.right": False, "axes.titlelocation": "left", "axes.titlesize": 9, "axes.titlepad": 2}


def draw(trace: Trace, alerts: list[Alert]) -> str:
    """The chart as SVG. The features that alerts name come first."""
    low = trace.low.rows
    high = trace.high.rows
    names = trace.low.features
    blamed = [finding.feature for alert in alerts for finding in alert.findings if finding.feature in names]
    shown = list(dict.fromkeys(blamed + names))[:MOST_SIGNALS]
    times, samples = low[:, scored.TIME], low[:, scored.SAMPLE]
    by_time = trace.is_timed and times[0] > 1e8 and times[-1] > times[0] and bool((np.diff(times) >= 0).all())
    x = times / 86400 if by_time else samples
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        heights = [2.0, 1.2, *[1.0] * len(shown)]
        figure = Figure(figsize=(11, 0.5 + 0.85 * sum(heights)), layout="constrained")
        axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        _likelihood(axes[0], x, low, high)
        axes[1].plot(x, np.minimum(high[:, scored.LEVEL], 3.0), color=INK, lw=1, label="alert level (1 opens an alert)")
        axes[1].axhline(1.0, color=LIMIT, lw=0.8, ls="--")
        axes[1].fill_between(
            x,
            high[:, scored.PROGRESS] * (low[:, scored.PROGRESS] < 1),
            color="#cfe8d5",
            label="annealing and warm-up, 0 to 1",
        )
        axes[1].set(ylim=(0, 3.2))
        axes[1].legend(loc="lower left", bbox_to_anchor=(0, 0.92), ncols=2, frameon=False, borderpad=0)
        for axis, name in zip(axes[2:], shown, strict=True):
            j = scored.FEATURES + names.index(name)
            bottom, top = (np.clip(rows[:, j], -1e30, 1e30) for rows in (low, high))
            axis.plot(np.repeat(x, 2), np.column_stack([bottom, top]).ravel(), color=INK, lw=0.7)
            axis.set_title(printable(name)[:100])
        for alert in alerts[:MOST_SHADED]:
            start, end = np.interp([alert.opened_sample, np.inf if alert.is_open else alert.sample], samples, x)
            for axis in axes:
                axis.axvspan(start, end, color=SHADES.get(alert.kind, FAINT), alpha=0.07 if alert.provisional else 0.17)
        if by_time:
            axes[-1].xaxis.set_major_locator(locator := dates.AutoDateLocator())
            axes[-1].xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        else:
            axes[-1].xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        axes[-1].set(xlabel="time (UTC)" if by_time else "sample", xlim=(x[0], max(x[-1], x[0] + 1e-6)))
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _likelihood(axis: Any, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    each = np.column_stack([low[:, scored.LOG_LIKELIHOOD], high[:, scored.LOG_LIKELIHOOD]]).ravel()
    axis.plot(np.repeat(x, 2), each, color=FAINT, lw=0.6, label="log-likelihood")
    axis.plot(x, low[:, scored.MOVING], color=INK, lw=1, label="its moving average")
    axis.plot(x, low[:, scored.THRESHOLD], color=LIMIT, lw=1, ls="--", label="threshold")
    top, threshold = np.quantile(each, 0.99), np.median(low[:, scored.THRESHOLD])
    room = abs(top - threshold) + 1.0
    axis.set(ylim=(max(min(each.min(), threshold), threshold - 3 * room) - 0.1 * room, top + 0.2 * room))
    axis.legend(loc="lower left", bbox_to_anchor=(0, 0.97), ncols=3, frameon=False, borderpad=0)
