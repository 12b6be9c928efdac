"""`grbf demo`: a real daemon, and the UCI Image Segmentation data that River bundles."""

import itertools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from river import datasets

from grbf_client import Alert, Client, Subscriber
from grbf_service.cli import show
from grbf_service.errors import ServiceError
from grbf_service.server import child

KEY, WITHHELD, WARM_UP = "camera", "grass", 1500

Pair = tuple[dict[Any, float], str]


def show_around() -> None:
    known, unknown = _patches()
    show.line("Starting a daemon. The first start compiles its kernels, which takes about half a minute.")
    with (
        tempfile.TemporaryDirectory() as folder,
        child.serve(Path(folder) / "state", "--warm-up", str(WARM_UP), "--silent-after", "never") as daemon,
        Client(daemon.address) as client,
        Subscriber(daemon.address, results=False) as events,
    ):
        _heading(f"1. It learns. Each sample describes a patch of a photograph, and no patch of {WITHHELD} is sent.")
        for start, stop in itertools.pairwise((0, 20, 60, 120, 200, 500, 1000, WARM_UP)):
            for x, label in known[start:stop]:
                client.publish(KEY, x, label)
            now = client.status(KEY)
            show.line(
                f"{now.samples:6,} samples  {show.stage(now):14} σ {now.sigma:5.3f}  μ {now.mu:5.1f}"
                f"  {now.neurons:3} neurons  {now.accuracy:.1%} right"
            )
            time.sleep(0.25)
        _heading("2. It classifies patches that come with no label.")
        for x, label in known[WARM_UP : WARM_UP + 4]:
            answer = client.predict(KEY, x)
            sure = answer.probabilities[answer.label or ""]
            show.line(f"  {label} is taken for {answer.label} ({sure:.0%}), with novelty {answer.novelty:.2f}")
        _send(client, events, known[WARM_UP : WARM_UP + 40])
        _heading(f"3. Now come patches of {WITHHELD}, which it was never taught, and then the usual ones again.")
        alerts = _send(client, events, unknown[:80] + known[WARM_UP + 40 : WARM_UP + 140])
        if not alerts:
            raise ServiceError("the demo raised no alert: please report this", "internal")
        _heading(f"4. An operator names the alert:  grbf label {alerts[0].id} {WITHHELD}")
        show.line(
            f"  It learned the name from the alert's {client.label(WITHHELD, alert=alerts[0].id).samples} samples."
        )
        _send(client, events, [], quietly=True)
        _heading(f"5. Other patches of {WITHHELD} come by. This time it knows them.")
        _send(client, events, unknown[80:160] + known[WARM_UP + 140 : WARM_UP + 240])
    _heading("Next, try a log of your own:  grbf replay your-log.csv --warm-up 400 --report report.html")


def feed(to: dict[str, Any]) -> None:
    """Twenty samples a second for each of three keys. Every ten minutes or so the third sees something new."""
    known, unknown = _patches()
    with Client(**to) as client:
        if client.settings(f"{KEY}-1").warm_up != WARM_UP:  # a daemon that is set up for it needs no operator
            client.configure(f"{KEY}-*", warm_up=WARM_UP)
        show.line(f"Feeding {to['address']}. Press Ctrl-C to stop.")
        for step in itertools.count():
            for number in (1, 2, 3):
                x, label = known[(step + 600 * number) % len(known)]
                if number == 3 and 2400 <= step % 12_000 < 4800:
                    client.publish(f"{KEY}-{number}", unknown[step % len(unknown)][0])
                else:
                    client.publish(f"{KEY}-{number}", x, label)
            time.sleep(0.05)


def _patches() -> tuple[list[Pair], list[Pair]]:
    pairs = list(datasets.ImageSegments())
    return [pair for pair in pairs if pair[1] != WITHHELD], [pair for pair in pairs if pair[1] == WITHHELD]


def _heading(text: str) -> None:
    show.line()
    show.line(text, bold=True)


def _send(client: Client, events: Subscriber, pairs: Sequence[Pair], quietly: bool = False) -> list[Alert]:
    """Publish without labels, and print the alerts that open and close."""
    for x, _ in pairs:
        client.publish(KEY, x)
    client.flush()
    alerts = []
    while isinstance(alert := events.poll(0.4), Alert):
        if not (quietly or alert.provisional) and alert.event != "changed":
            show.event(alert)
            alerts.append(alert)
    return alerts
