"""The daemon's loop: drain what has arrived, apply it, commit, and only then answer and publish.

Under load, one turn's commit runs on another thread while the next turn is applied.
"""

import copy
import gc
import logging
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from prometheus_client import Metric

from grbf_service import compiling, config
from grbf_service.api.api import Api
from grbf_service.errors import ServiceError, StorageError
from grbf_service.inputs import payloads
from grbf_service.server import http, metrics
from grbf_service.server.dispatcher import Dispatcher, Peer
from grbf_service.server.options import Options
from grbf_service.server.outbox import Outbox, Turn
from grbf_service.server.replying import Replies
from grbf_service.server.sockets import Sockets, check_exposure
from grbf_service.store.database import Database
from grbf_service.store.durable import DurableEngine
from grbf_service.store.history import Retention
from grbf_service.store.maintenance import Maintenance
from grbf_service.store.readers import Readers
from grbf_wire.basics import HTTP_OFFSET, VERSION
from grbf_wire.requests import Envelope

# Reading stops when nothing waits, or a query does. Under load, a long turn puts more rows in each compiled call.
TURN = 0.1  # seconds
# Seconds of upkeep after a turn: little while someone may be waiting, and enough to keep up under load.
MAINTENANCE, MAINTENANCE_LOADED, MAINTENANCE_BEHIND = 0.005, 0.03, 0.12
ERASING = 0.25  # seconds that the answer to a deletion waits for the file to be cleared; any more is done after it
RESUMING = 0.01  # seconds of a turn for the requests that waited for a fit
TICK = 1.0

_FEED = Peer("feed/", is_operator=False)
_STRAY_FRAMES = "a request is one frame: send the msgpack map alone"

_log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._tally = metrics.Tally()
        self._book = config.SettingsBook(options.settings)
        self._retention = Retention(config.seconds(options.history), options.history_mb << 20)
        self._lock = threading.Lock()  # held by the loop for a turn, and by a scrape while it copies
        self._is_ready = self._is_stopping = False
        self._ticked = time.monotonic()

    def stop(self) -> None:
        self._is_stopping = True

    def run(self) -> None:
        options = self._options
        check_exposure(options)
        with ExitStack() as stack:
            self._database = Database(options.state)
            stack.callback(self._database.close)
            compiling.warm_up()
            self._open()
            self._sockets = Sockets(options)
            stack.callback(self._sockets.close)
            readers = Readers(self._database)
            stack.callback(readers.close)
            self._replies = Replies(self._sockets, readers, self._tally.rejections)
            self._outbox = Outbox(self._sockets, self._replies, self._tally)
            server = http.start(options.http_bind, options.port + HTTP_OFFSET, self._collect, self._trouble)
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            sys.setswitchinterval(0.0005)  # a scrape's thread must hand the interpreter back quickly
            gc.freeze()
            self._is_ready = True
            host = f"[{options.bind}]" if ":" in options.bind else options.bind
            where, keys = f"{host}:{options.port}", len(self._engine.keys)
            _log.info(
                "ready on tcp://%s with %d keys in %s; metrics on port %d",
                where,
                keys,
                options.state,
                options.port + HTTP_OFFSET,
            )
            while self._outbox.turn or not self._is_stopping:
                ready = self._sockets.wait(self._patience())
                with self._lock:
                    self._turn(ready)
            with self._lock:
                self._is_ready = False
                self._finish()
            _log.info("stopped")

    def _finish(self) -> None:
        try:
            self._maintenance.finish()
        except StorageError as error:
            raise StorageError(
                f"stopped without its last snapshots, because of this: {error}. Nothing that was acknowledged is lost:"
                " the next start replays the journal"
            ) from None

    def _open(self) -> None:
        started = time.monotonic()
        self._engine = DurableEngine(self._database, self._book, self._retention, self._options.max_keys)
        self._was_erasing = self._engine.is_erasing
        self._api = Api(self._engine)
        self._dispatcher = Dispatcher(self._api, self._tally.rejections)
        self._maintenance = Maintenance(self._engine, self._options.memory_mb << 20)
        if self._engine.unsaved:
            _log.info(
                "replayed the journal for %d keys in %.1f s", len(self._engine.unsaved), time.monotonic() - started
            )
        self._ticked = time.monotonic()

    def _turn(self, ready: Sequence[object]) -> None:
        started, outbox = time.monotonic(), self._outbox
        try:
            self._replies.send_finished()
            count = self._read(ready, started + TURN)
            was_cut_short = time.monotonic() > started + TURN and not (self._dispatcher.has_answer or self._is_stopping)
            replies = self._dispatcher.finish()
            outbox.deliver()
            if started - self._ticked >= TICK:
                self._tick(started)
            alerts, is_loaded = self._engine.stage(), was_cut_short and bool(self._sockets.wait(0))
            turn = outbox.hold(self._dispatcher, started, count, replies, alerts)
            if self._maintenance.must_erase and not self._dispatcher.problem:
                self._maintenance.erase(MAINTENANCE_LOADED if self._was_erasing else ERASING)
            self._was_erasing = self._engine.is_erasing
            self._commit(turn, is_loaded)
        except StorageError as error:
            self._fall_back(error)

    def _commit(self, turn: Turn, is_loaded: bool) -> None:
        """Under load, upkeep joins the turn's transaction. Otherwise it follows the answers, in one of its own."""
        database = self._database
        maintenance = self._maintenance
        elapsed = time.monotonic() - turn.started
        if is_loaded and not self._dispatcher.problem:
            maintenance.work(MAINTENANCE_BEHIND if maintenance.is_behind else MAINTENANCE_LOADED, is_loaded)
        if is_loaded and not turn.alerts:  # a scrape must see no alert that may yet be lost
            turn.commit = database.commit_in_background()
            return
        if database.has_changes():  # a query need not wait for upkeep
            database.commit()
        self._outbox.deliver()
        if not (is_loaded or self._dispatcher.problem or database.is_busy):
            maintenance.work(max(MAINTENANCE, min(elapsed, TURN) / 8))
            if database.has_changes():
                database.commit_in_background()

    def _patience(self) -> int:
        """The milliseconds to wait for a request, before going on with what else there is."""
        if self._outbox.turn:
            return 0
        if self._dispatcher.waiting.is_open:
            return 1
        if self._maintenance.is_busy and not self._dispatcher.problem:
            return 1 if self._database.is_busy else 0
        return 200

    def _read(self, ready: Sequence[object], deadline: float) -> int:
        dispatcher = self._dispatcher
        count = dispatcher.resume(time.monotonic() + RESUMING)
        for route, peer, data in self._sockets.arrived() if self._sockets.requests in ready else ():
            if data is None:
                dispatcher.take(route, peer, Envelope(v=VERSION), 0.0, ServiceError(_STRAY_FRAMES, "malformed"))
            else:
                dispatcher.receive(route, peer, data, time.time())
            count += 1
            if dispatcher.has_answer or dispatcher.waiting.is_full or time.monotonic() > deadline:
                break
        for feed in self._sockets.feeds:
            for topic, payload in self._sockets.fed(feed) if feed in ready else ():
                try:
                    dispatcher.take((), _FEED, payloads.request(topic, payload), time.time())
                except StorageError:
                    raise
                except ServiceError as error:
                    dispatcher.take((), _FEED, Envelope(v=VERSION), 0.0, error)
                count += 1
                if time.monotonic() > deadline + TURN / 4:
                    break
        return count

    def _tick(self, now: float) -> None:
        """Time that the daemon could not listen for, because it was held up or had no disk, is not silence."""
        listened = min(now - self._ticked, 2 * TICK)
        self._ticked = now
        # Models hold no cycles, and a collection that walks a whole fleet's takes a second.
        gc.collect()
        gc.freeze()
        self._sockets.review_access()
        if not self._dispatcher.problem:
            self._api.tick(listened, time.time())
        elif self._database.has_room():
            _log.info("the state folder can be written again")
            self._dispatcher.problem = None

    def _fall_back(self, error: StorageError) -> None:
        """Nothing of this turn was acknowledged. Go back to what is on disk, and refuse writes until there is room."""
        _log.error("%s; refusing writes until that is put right", error)
        waiters = self._dispatcher.unanswered
        self._database.roll_back()
        self._open()
        self._dispatcher.problem = StorageError(str(error))  # the traceback would keep the whole turn in memory
        self._outbox.refuse(error, waiters)

    def _trouble(self) -> str:
        return str(self._dispatcher.problem or "") if self._is_ready else "stopping"

    def _collect(self) -> Iterable[Metric]:
        with self._lock:
            if not self._is_ready:
                raise http.NotReady
            engine, authenticator = self._engine, self._sockets.authenticator
            keys = metrics.exported_keys(engine, self._options.metric_keys)
            size = sum(file.stat().st_size for file in self._options.state.glob("state.db*"))
            totals = {
                "keys": ("Keys.", len(engine.keys)),
                "resident_keys": ("Keys whose models are in memory.", len(engine.streams)),
                "exported_keys": ("Keys that have metrics of their own.", len(keys)),
                "damaged_keys": ("Keys whose snapshots cannot be read.", len(engine.damaged)),
                "snapshot_fallbacks_total": ("Damaged snapshots passed over for older ones.", engine.fallbacks),
                "journal_bytes": ("Journal written since the last snapshots.", engine.journal.fresh_bytes),
                "state_bytes": ("The size of the state folder.", size),
                "storage_ok": ("0 while the state folder cannot be written.", not self._dispatcher.problem),
                "logins_refused_total": (
                    "Connections that are not on the allow-list.",
                    authenticator.refused if authenticator else 0,
                ),
            }
            alerts, tally = list(engine.log.open.values()), copy.deepcopy(self._tally)
            reading = metrics.Reading(
                tally, totals, engine.log.opened.copy(), alerts, engine.log.brief(time.time()), []
            )
        for start in range(0, len(keys), 100):
            with self._lock:
                part = keys[start : start + 100] if self._is_ready else []
                reading.statuses += [self._engine.status(key) for key in part if key in self._engine.keys]
        return metrics.families(reading)
