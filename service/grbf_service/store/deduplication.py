"""How far each numbered client has got, so that a retry is applied once."""

import msgspec

from grbf_service.store.database import Database
from grbf_wire.replies import Done, Refusal

KEPT_SECONDS = 30 * 86400
MOST_CLIENTS = 200_000
KEPT_OUTCOMES = 16


class Account(msgspec.Struct, array_like=True):
    seq: int = 0
    noted: int = 0
    outcomes: list[Done | Refusal] = []  # the latest, for a client that missed them

    def note(self, outcome: Done | Refusal) -> None:
        self.noted += 1
        self.outcomes = [*self.outcomes[1 - KEPT_OUTCOMES :], outcome]


class Deduplication:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._accounts: dict[str, Account] = {}
        self.changed: set[str] = set()

    def account(self, client: str) -> Account:
        if (account := self._accounts.get(client)) is None:
            rows = self._database.read("SELECT data FROM clients WHERE name = ?", client)
            account = self._accounts[client] = self._database.decode(rows[0][0], Account) if rows else Account()
        return account

    def write(self, now: float) -> None:
        if self.changed:
            rows = [(name, now, msgspec.msgpack.encode(self._accounts[name])) for name in self.changed]
            self._database.defer(self._database.write_many, "REPLACE INTO clients VALUES (?, ?, ?)", rows)
            self.changed.clear()
        if len(self._accounts) > 20_000:
            self._accounts.clear()

    def prune(self, now: float) -> None:
        excess = self._database.read(f"SELECT seen FROM clients ORDER BY seen DESC LIMIT 1 OFFSET {MOST_CLIENTS}")
        self._database.write(
            "DELETE FROM clients WHERE seen <= ?", max([now - KEPT_SECONDS, *(row[0] for row in excess)])
        )
