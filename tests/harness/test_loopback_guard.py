"""Outside addresses appear only in made-up events, so even a broken guard sends nothing."""

import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.isolation import take_refusals
from tests.support.loopback.loopback_guard import refused_host

INTERNET = SimpleNamespace(family=socket.AF_INET)


def events_for(host):
    return [
        *((f"socket.{call}", (INTERNET, (host, 80))) for call in ("connect", "bind", "sendto", "sendmsg")),
        ("socket.getaddrinfo", (host, 80, 0, 0, 0)),
        ("socket.gethostbyname", (host,)),
        ("socket.gethostbyaddr", (host,)),
        ("socket.getnameinfo", ((host, 80),)),
    ]


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1", "LocalHost", b"localhost"])
def test_loopback_is_allowed(host):
    assert {refused_host(*event) for event in events_for(host)} == {None}


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", "0.0.0.0", "", "127.0.0.1.invalid", b"x.invalid"])
def test_anything_else_is_refused(host):
    assert {refused_host(*event) for event in events_for(host)} == {host}


def test_unix_sockets_and_connected_sends_are_allowed():
    assert refused_host("socket.connect", (SimpleNamespace(family=socket.AF_UNIX), "some.sock")) is None
    assert refused_host("socket.sendmsg", (INTERNET, None)) is None


def test_a_real_connection_on_loopback_works():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as ours,
    ):
        assert ours.getpeername() == server.getsockname()


def test_the_guard_is_on_in_this_process():
    # Under xdist the guard is loaded twice, so its error class is not the one that an import here would give.
    with pytest.raises(RuntimeError, match="Tests stay on loopback"):
        sys.audit("socket.gethostbyname", "x.invalid")
    assert len(take_refusals()) == 1


def test_the_guard_is_on_in_a_subprocess():
    script = "import sys; sys.audit('socket.gethostbyname', 'x.invalid')"
    assert "OffLoopbackError" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert len(take_refusals()) == 1
