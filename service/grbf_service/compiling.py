"""Getting the kernels compiled, or loaded from their cache, before the first real sample."""

import logging
import threading

import numpy as np

from grbf_service.config import SettingsBook
from grbf_service.engine import messages, snapshot
from grbf_service.engine.engine import Engine
from grbf_wire.settings import Settings

PATIENCE = 3.0  # seconds after which the kernels are evidently not in the cache

_log = logging.getLogger(__name__)


def warm_up() -> None:
    """Take a made-up key through all its stages, and store and load it."""
    notice = threading.Timer(PATIENCE, _log.info, ["preparing the kernels, which takes half a minute the first time"])
    notice.daemon = True
    notice.start()
    engine = Engine(SettingsBook([("*", Settings(warm_up=16))]))
    engine.prepare("key")
    rows = np.arange(40.0) % 7
    engine.apply(messages.Samples("key", ["a", "b"], rows.tobytes(), None, ["state", None] * 10))
    engine.apply(messages.Samples("key", None, np.tile(rows, 12).tobytes(), None))
    engine.apply(messages.Samples("key", None, (rows + 1e3).tobytes(), None))
    engine.apply(messages.Teach("key", 1, "fault", True, ["a", "b"], rows[:8].tobytes()))
    engine.apply(messages.Accept("key", 2, ["a"]))
    engine.streams["key"].model.set_alarm(True)
    engine.streams["key"].model.set_alarm(False)
    snapshot.load("key", snapshot.dump(engine.streams["key"]))
    notice.cancel()
