"""An HTTP client for one service, with retries."""

import logging
import random
from collections.abc import Callable
from threading import Event
from typing import TypeVar
from xml.etree.ElementTree import ParseError

import httpx

from milzoo import __version__
from milzoo.errors import InputError

WAITS = (2, 4, 8, 16, 32)  # seconds before each new attempt
_LONGEST_WAIT = 600
_TEMPORARY = (408, 429, 500, 502, 503, 504)

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


class DownloadError(Exception):
    """One file cannot be fetched. The download goes on with the others."""


class Server:
    """
    Attributes:
        closed: Set when the run ends, so that transfers in other threads stop too.
    """

    def __init__(self, url: str):
        try:
            self.client = httpx.Client(
                base_url=url,
                timeout=60,
                follow_redirects=True,
                headers={"User-Agent": f"milzoo/{__version__}"},
            )
        except httpx.InvalidURL as error:
            raise InputError(f"'{url}' is not a web address: {error}") from None
        if self.client.base_url.scheme not in ("http", "https"):
            raise InputError(f"'{url}' must start with https:// or http://.")
        self.url = url
        self.closed = Event()

    def close(self) -> None:
        self.closed.set()
        self.client.close()

    def get(
        self, path: str, query: dict[str, str | int], parse: Callable[[bytes], _Result]
    ) -> _Result:
        """Fetch and parse a small answer, such as a page of a listing. A failure ends the run."""

        def attempt() -> bytes:
            return self.client.get(path, params=query).raise_for_status().content

        try:
            return parse(self.retry(attempt, self.url))
        except DownloadError as error:
            raise InputError(f"Cannot list the files at {self.url}: {error}.") from None
        except (ValueError, ParseError) as error:
            raise InputError(f"{self.url} did not answer with a list of files: {error}") from None

    def retry(
        self, attempt: Callable[[], _Result], what: str, progress: Callable[[], int] = lambda: 0
    ) -> _Result:
        """Repeat `attempt` after temporary errors. The count restarts if `progress` has grown."""
        failures, reached = 0, progress()
        while True:
            try:
                return attempt()
            except httpx.HTTPStatusError as error:
                answer = error.response
                fault = f"the server answered {answer.status_code} {answer.reason_phrase}"
                if answer.status_code not in _TEMPORARY:
                    raise DownloadError(fault) from None
                asked = answer.headers.get("Retry-After", "")
            except httpx.RequestError as error:
                fault, asked = f"the connection failed ({error})", ""
            if progress() > reached:
                failures, reached = 0, progress()
            if failures == len(WAITS) or self.closed.is_set():
                raise DownloadError(fault)
            # Random, so that transfers that failed together do not all retry at once.
            wait = WAITS[failures] * random.uniform(1, 1.5)
            wait = min(max(wait, int(asked) if asked.isdecimal() else 0), _LONGEST_WAIT)
            failures += 1
            log.info("%s: %s. Trying again in %.0f s.", what, fault, wait)
            if self.closed.wait(wait):
                raise DownloadError(fault)
