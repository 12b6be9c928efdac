"""Which samples a key learns from: none while its machine is off or settling, or while it is frozen."""

import math

import numpy as np
from msgspec import Struct

from grbf_service.config import Rules
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.rows.batch import ASK, FROZEN, LEARN


class Gate(Struct):
    frozen_until: float = -math.inf  # on the key's clock, like all times here
    is_on: bool = True
    is_running: bool = True  # on, and settled
    last_off: float = -math.inf  # a time or a sample's number, as the settling length is

    def modes(self, rules: Rules, switch: Doubles | None, times: Doubles, first: int, mode: int) -> Ints:
        """`switch` holds the running condition's feature. Where it is missing, the machine stays as it was."""
        modes = np.full(len(times), mode)
        if self.frozen_until > -math.inf and mode == LEARN:
            modes[times < self.frozen_until] = FROZEN
        if switch is None or rules.running is None:
            self.is_on = self.is_running = True
            return modes
        places = np.arange(len(times))
        known = np.maximum.accumulate(np.where(np.isfinite(switch), places, -1))
        is_on = np.where(known < 0, self.is_on, rules.running.compare(switch[known], rules.running.value))
        clock = times if rules.settle.is_timed else first + places.astype(float)
        off = np.maximum.accumulate(np.where(is_on, -1, places))
        last_off = np.where(off < 0, self.last_off, clock[off])
        is_running = is_on & ((np.abs(clock - last_off) > rules.settle.amount) | (rules.settle.amount == 0))
        self.is_on = bool(is_on[-1])
        self.is_running = bool(is_running[-1])
        self.last_off = float(last_off[-1])
        modes[~is_running] = ASK
        return modes
