"""When each mute and freeze ends by the wall clock, if the key's own clock has not ended it before."""

from grbf_service.store.database import Database


class Deadlines:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_action: dict[str, dict[str, float]] = {"mute": {}, "freeze": {}}
        self._by_action |= database.get("deadlines", dict[str, dict[str, float]], {})
        self._is_changed = False

    def of(self, action: str) -> dict[str, float]:
        """Each key that is muted, or frozen, with its deadline in seconds since 1970."""
        return self._by_action[action]

    def set(self, action: str, key: str, deadline: float | None) -> None:
        if deadline is None:
            self._is_changed |= self.of(action).pop(key, None) is not None
        else:
            self.of(action)[key] = deadline
            self._is_changed = True

    def forget(self, key: str) -> None:
        for action in self._by_action:
            self.set(action, key, None)

    def write(self) -> None:
        if self._is_changed:
            self._database.put("deadlines", self._by_action)
            self._is_changed = False
