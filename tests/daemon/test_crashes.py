"""Kill -9 under load, against an uninterrupted run."""

import random
import threading
import time

import msgspec
import numpy as np
import pytest

from grbf_client import Client, Subscriber
from grbf_service.server import child
from plant import START, healthy, names

FLAGS = "--warm-up", "600", "--silent-after", "never", "--memory-mb", "1"
KEYS = 4


class Publisher(threading.Thread):
    """Sends rounds of singles, batches, labels, faults and commands, until it is stopped or has sent `rounds`."""

    def __init__(self, address, number, rounds=None):
        super().__init__()
        self.address, self.number, self.rounds, self.sent = address, number, rounds, 0

    def run(self):
        key, rows = f"pump-{self.number}", healthy(20_000, self.number)
        with Client(self.address, timeout=120) as client:
            while self.rounds is None or self.sent < self.rounds:
                first = 1000 * self.sent
                part = rows[first % 20_000 :][:1000] + 6.0 * (self.sent % 5 == 2) * np.eye(8)[self.sent % 3]
                for i, row in enumerate(part[:30].tolist()):
                    label = f"state {i % 2}" if self.number % 2 and self.sent % 5 == 0 else None
                    client.publish(key, dict(zip(names(8), row, strict=True)), label, START + first + i)
                client.publish_many(key, part[30:], names(8), ts=START + first + np.arange(30.0, 1000))
                if self.sent == 4:
                    client.configure(key, false_alerts="1/day")
                if self.sent == 8 and self.number == 0:
                    client.label("leak", key=key, samples=(2100, 2900))
                self.sent += 1
                client.flush()
                time.sleep(0.01 * (self.rounds is None))


def outcome(address):
    with Client(address) as client, Subscriber(address, results=False) as events:
        models = {status.key: (status.samples, client.export_model(status.key)) for status in client.statuses()}
        alerts = list(iter(lambda: events.poll(0.2), None))
    assert [alert.offset for alert in alerts] == list(range(1, len(alerts) + 1))
    return models, alerts


def by_key(alerts):
    return sorted((msgspec.structs.replace(alert, offset=0) for alert in alerts), key=lambda alert: alert.key)


@pytest.mark.timeout(3600)
def test_kills_lose_nothing_and_repeat_nothing(tmp_path, full):
    port, chance, seen, is_over = child.free_ports(), random.Random(0), [], threading.Event()
    address = f"tcp://127.0.0.1:{port}"
    publishers = [Publisher(address, number) for number in range(KEYS)]

    def subscribe():
        with Subscriber(address, results=False, timeout=120) as events:
            while (event := events.poll(1.5)) or not is_over.is_set():
                seen.extend([event] if event else [])

    subscriber, starts = threading.Thread(target=subscribe), []
    for thread in (*publishers, subscriber):
        thread.start()
    try:
        for _ in range(200 if full else 5):
            started = time.monotonic()
            with child.serve(tmp_path / "state", *FLAGS, port=port) as daemon:
                starts.append(time.monotonic() - started)
                time.sleep(chance.uniform(0.2, 0.9))
                daemon.process.kill()
    finally:
        with child.serve(tmp_path / "state", *FLAGS, port=port):
            for publisher in publishers:
                publisher.rounds = max(publisher.sent + 1, 12)
            for publisher in publishers:
                publisher.join()
            is_over.set()
            subscriber.join()
            models, alerts = outcome(address)
    with child.serve(tmp_path / "calm", *FLAGS) as daemon:
        for publisher in publishers:
            Publisher(daemon.address, publisher.number, publisher.sent).run()
        expected_models, expected_alerts = outcome(daemon.address)
    print(
        f"{len(starts)} kills, {sum(count for count, _ in models.values()):,} samples, {len(alerts):,} events;", end=" "
    )
    print(f"a start took {np.median(starts):.1f} s, and at most {max(starts):.1f} s")
    assert [count for _, (count, _) in sorted(models.items())] == [1000 * publisher.sent for publisher in publishers]
    assert models == expected_models
    assert by_key(alerts) == by_key(expected_alerts) != []
    assert seen == alerts
