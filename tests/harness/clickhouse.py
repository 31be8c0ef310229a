"""A small ClickHouse client."""

import base64
import contextlib
import http.client
import json
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit

from harness.waiting import PATIENCE, wait_until
from services import ClickHouseError


def connect(url: str) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    return kind(parts.hostname or "", parts.port, timeout=PATIENCE)


class Database:
    """Runs statements in one database. Keyword arguments fill placeholders such as `{name:String}`."""

    def __init__(self, url: str, name: str) -> None:
        self.url = url
        self.name = name

    @property
    def address(self) -> str:
        """The server's URL without credentials."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def create(self) -> None:
        self._post(f"CREATE DATABASE `{self.name}`", {})

    def drop(self) -> None:
        def is_dropped() -> bool:
            try:
                self._post(f"DROP DATABASE IF EXISTS `{self.name}` SYNC", {})
            except ClickHouseError as error:
                # The server goes on with a `CREATE` whose host has been killed.
                if "DATABASE_NOT_EMPTY" in str(error):
                    return False
                raise
            return True

        wait_until(is_dropped, f"the database {self.name} to be dropped")

    def sql(self, statement: str, **params: object) -> list[tuple[Any, ...]]:
        """The rows, as ClickHouse writes them in JSON. Integers of any width are numbers."""
        return [tuple(row) for row in self._json(statement, "JSONCompactEachRow", params)]

    def dicts(self, query: str, **params: object) -> list[dict[str, Any]]:
        return self._json(query, "JSONEachRow", params)

    def column(self, query: str, **params: object) -> list[Any]:
        return [value for (value,) in self.sql(query, **params)]

    def value(self, query: str, **params: object) -> Any:
        (value,) = self.column(query, **params)
        return value

    def has(self, table: str) -> bool:
        return bool(self.value(f"EXISTS TABLE {table}"))

    def raw(self, statement: str, **settings: object) -> bytes:
        """The answer as it came: TSV, unless the statement names a format."""
        return self._post(statement, {"database": self.name, **settings})

    def as_if_never_written(self, drop: str) -> None:
        """Drops parts, and so their tokens, unseen by the query log. It leaves what an insert that stopped leaves."""
        self.raw(drop, log_queries=0)

    def _json(self, statement: str, output: str, params: dict[str, object]) -> list[Any]:
        named = {f"param_{name}": value for name, value in params.items()}
        answer = self.raw(statement, default_format=output, output_format_json_quote_64bit_integers=0, **named)
        return [json.loads(line.decode(errors="replace")) for line in answer.splitlines()]

    def _post(self, statement: str, params: dict[str, object]) -> bytes:
        parts = urlsplit(self.url)
        login = f"{unquote(parts.username or 'default')}:{unquote(parts.password or '')}"
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        query = urlencode({"wait_end_of_query": 1, "async_insert": 0, **params})
        with contextlib.closing(connect(self.url)) as connection:
            connection.request("POST", f"/?{query}", statement.encode(), headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status != http.HTTPStatus.OK:
            raise ClickHouseError(f"{answer.decode(errors='replace').strip()}\nin: {statement[:1000]}")
        return answer
