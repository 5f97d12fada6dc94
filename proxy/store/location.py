"""Where the event store is."""

from dataclasses import dataclass, field
from pathlib import Path

from ...backends import UsvtError, require_extra
from ..monitoring_settings import MonitoringSettings

OFF = "The event store is off. Remove the setting store = 'off' (USVT_STORE) to keep events."


class StoreError(UsvtError):
    """The store cannot be used now. The message holds no password and no stored text."""


@dataclass(frozen=True)
class Location:
    """An SQLite file, or else a Postgres URL."""

    file: Path | None = None
    url: str = field(default="", repr=False)


def locate(settings: MonitoringSettings) -> Location | None:
    """None if the store is off."""
    if settings.store is None:
        return Location(settings.home.expanduser().absolute() / "events.db")
    spelling = settings.store.get_secret_value()
    if spelling.lower() == "off":
        return None
    scheme, is_url, rest = spelling.removeprefix("sqlite:///").partition("://")
    if not is_url:
        return Location(Path(scheme).expanduser().absolute())
    if scheme.partition("+")[0] not in ("postgres", "postgresql") or rest.count("@") > 1:
        raise UsvtError(
            "The setting 'store' must be a file's path, 'off', or postgresql://user:password@host/database, "
            "with any @ in the password written as %40."
        )
    require_extra("postgres", "A Postgres store")
    return Location(url=f"postgresql+psycopg://{rest}")
