"""A teaching is fitted in the background, and only its own key waits."""

import threading
from collections import Counter
from contextlib import closing

import msgspec

from grbf_service.api.api import Api
from grbf_service.config import SettingsBook
from grbf_service.engine import snapshot
from grbf_service.server.dispatcher import Dispatcher, Peer
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_stream import threads
from grbf_wire.settings import Settings
from plant import eventually, healthy, samples


def test_other_keys_are_answered_during_a_fit_and_a_crash_changes_no_answer(tmp_path):
    with closing(Database(tmp_path)) as database:
        engine = DurableEngine(database, SettingsBook([("*", Settings(warm_up=300))]), Retention())
        dispatcher, may_fit = Dispatcher(Api(engine), Counter()), threading.Event()
        for key in ("pump", "fan"):
            engine.prepare(key), engine.apply(samples(key, healthy(500))), engine.commit()

        def answered(sender=None, **request):
            if sender:
                dispatcher.receive(
                    (sender,), Peer("", is_operator=True), msgspec.msgpack.encode(request | {"v": 1}), 0.0
                )
            dispatcher.resume(float("inf"))
            senders = [route[0] for route, _ in dispatcher.finish()]
            engine.commit(), dispatcher.clear()
            return senders

        threads.queue(may_fit.wait)
        try:
            assert answered(b"operator", op="teach", label="leak", key="pump", first=400, last=450) == [b"operator"]
            assert answered(b"pump", op="publish", key="pump", x={"f0": 1.0}) == []
            assert answered(b"fan", op="publish", key="fan", x={"f0": 1.0}) == [b"fan"]
        finally:
            may_fit.set()
        assert eventually(answered) == [b"pump"]
        recovered = DurableEngine(database, engine.book, Retention())
        assert snapshot.dump(recovered.find("pump")) == snapshot.dump(engine.find("pump"))
