import socket
import ssl
from contextlib import closing
from threading import Thread

import pytest

from bench.cli import main
from bench.download import server as server_module
from tests.bench.download.service import Service


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """The stand-in service. While a test runs, no other address can be looked up or reached."""
    with Service() as running:

        def only_service(function, address):
            def guarded(*arguments, **keywords):
                if address(arguments) != running.server_address:
                    raise AssertionError(f"A test reached for {address(arguments)}.")
                return function(*arguments, **keywords)

            return guarded

        monkeypatch.setattr(
            socket, "getaddrinfo", only_service(socket.getaddrinfo, lambda a: a[:2])
        )
        for name in ("connect", "connect_ex"):
            guarded = only_service(getattr(socket.socket, name), lambda a: a[1])
            monkeypatch.setattr(socket.socket, name, guarded)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
        monkeypatch.setattr(server_module, "WAITS", (0, 0, 0))
        # Nothing here speaks TLS, and reading the certificates would be most of each test's time.
        monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
        Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def server(service):
    with closing(server_module.Server(service.url)) as connected:
        yield connected


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def download(service, data):
    """Run the command against the stand-in, and give its exit status."""

    def run(dataset, *flags):
        server = [] if "--server" in flags else ["--server", service.url]
        return main(["download", dataset, "--to", str(data), *server, *flags])

    return run
