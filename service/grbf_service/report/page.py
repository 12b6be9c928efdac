"""The page around the charts."""

from collections import Counter
from typing import Any

import jinja2

from grbf_service.engine import wear_wording, wording
from grbf_service.engine.scored import Table
from grbf_service.report import chart
from grbf_service.report.trace import Trace
from grbf_service.terminal import printable
from grbf_wire.events import Alert
from grbf_wire.replies import History, Status

MOST_CHARTS = 12
MOST_ALERTS = 200  # listed for each key
MOST_CLASSES = 30


def render(
    title: str,
    statuses: list[Status],
    traces: dict[str, Trace],
    alerts: list[Alert],
    confusion: Counter[tuple[Any, Any]] | None = None,
    notes: list[str] | None = None,
    verdicts: list[list[str]] | None = None,
) -> str:
    """The keys with the most alerts get charts; the rest are listed. `verdicts` is a table, with its headings first."""
    by_key: dict[str, list[Alert]] = {status.key: [] for status in statuses}
    for alert in alerts:
        for key in alert.keys or [alert.key]:
            by_key.setdefault(key, []).append(alert)
    ranked = sorted(statuses, key=lambda status: -len(by_key[status.key]))
    charted = [status.key for status in ranked if status.key in traces][:MOST_CHARTS]
    given: Counter[Any] = Counter()
    for (label, _), count in (confusion or {}).items():
        given[label] += count
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("grbf_service", "report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        title=title,
        notes=notes or [],
        verdicts=verdicts,
        wear=wear_wording,
        keys=[(status, by_key[status.key]) for status in ranked[:1000]],
        charts={key: chart.draw(traces[key], by_key[key]) for key in charted},
        most_alerts=MOST_ALERTS,
        shades=chart.SHADES,
        when=wording.when,
        confusion=confusion,
        given=given,
        classes=sorted((label for label, _ in given.most_common(MOST_CLASSES)), key=str),
    )


def of_history(title: str, status: Status, history: History) -> str:
    trace = Trace(status.time is not None)
    trace.add(Table.of(history.features, history.rows))
    return render(title, [status], {status.key: trace}, history.alerts)
