"""Which keys hold each teaching. The teachings themselves are in the models, and this is derived from them."""

from collections.abc import Iterable

from grbf_service.store.database import Database


class TeachingIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    def new_number(self) -> int:
        number = self._database.get("teachings", int, 0) + 1
        self._database.put("teachings", number)
        return number

    def update(self, key: str, numbers: Iterable[int]) -> None:
        self._database.write("DELETE FROM taught WHERE key = ?", key)
        self._database.write_many("INSERT INTO taught VALUES (?, ?)", [(key, number) for number in numbers])

    def latest(self) -> int | None:
        return self._database.read("SELECT max(number) FROM taught")[0][0]

    def keys(self, number: int) -> list[str]:
        return [key for (key,) in self._database.read("SELECT key FROM taught WHERE number = ? ORDER BY key", number)]
