"""Calendar months in UTC. Instants are whole seconds since 1970, as precise as Kubernetes' own times."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

HOUR = 3600
DAY = 24 * HOUR


def instant(time: datetime) -> int:
    return int(time.timestamp())


def read_instant(time: datetime | str | None) -> int | None:
    try:
        return instant(time if isinstance(time, datetime) else datetime.fromisoformat(time or ""))
    except ValueError:
        return None


def as_datetime(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Month(NamedTuple):
    year: int
    number: int

    @classmethod
    def of(cls, seconds: int) -> "Month":
        time = as_datetime(seconds)
        return cls(time.year, time.month)

    @classmethod
    def parse(cls, text: str) -> "Month":
        if not (match := re.fullmatch(r"(2[0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
            raise ValueError(f"{text[:20]!r} is not a month such as 2027-01")
        return cls(int(match[1]), int(match[2]))

    def plus(self, months: int) -> "Month":
        year, index = divmod(12 * self.year + self.number - 1 + months, 12)
        return Month(year, index + 1)

    @property
    def start(self) -> int:
        return instant(datetime(self.year, self.number, 1, tzinfo=UTC))

    @property
    def end(self) -> int:
        return self.plus(1).start

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"
