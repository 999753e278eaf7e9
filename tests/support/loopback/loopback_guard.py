"""Refuse every connection, listener and name lookup off loopback.

It sees all that goes through Python's `socket` module, and not C libraries with sockets of their own, such as
libpq. It needs the standard library alone, since `sitecustomize` loads it into every Python subprocess.
"""

import functools
import ipaddress
import os
import socket
import sys

# Names a file that collects refusals, so that one which a retry loop or a subprocess swallowed still shows.
RECORD_VARIABLE = "XWS_TEST_REFUSALS"

_ADDRESS_EVENTS = {"socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"}
_LOOKUP_EVENTS = {"socket.getaddrinfo", "socket.gethostbyname"}
_REVERSE_LOOKUP_EVENTS = {"socket.gethostbyaddr", "socket.getnameinfo"}


class OffLoopbackError(RuntimeError):
    """Not an OSError, which clients take for a passing fault."""


def is_loopback(host):
    host = os.fsdecode(host)
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def refused_host(event, args):
    """The host that an audit event may not touch, or None if the event is allowed."""
    if event in _ADDRESS_EVENTS:
        sock, address = args
        is_internet = sock.family in (socket.AF_INET, socket.AF_INET6)
        host = address[0] if is_internet and address else None
    elif event in _LOOKUP_EVENTS:
        host = args[0]
    elif event in _REVERSE_LOOKUP_EVENTS:
        host = args[0][0] if isinstance(args[0], tuple) else args[0]
    else:
        return None
    return None if host is None or is_loopback(host) else host


def _audit(event, args):
    if event.startswith("socket.") and (host := refused_host(event, args)) is not None:
        message = f"Tests stay on loopback: refused {event} for {host!r}"
        if record := os.environ.get(RECORD_VARIABLE):
            with open(record, "a") as file:  # noqa: PTH123
                print(message, file=file)
        raise OffLoopbackError(message)


def _check_first(name, event):
    """These methods resolve a host name before they raise their audit event, which is too late."""
    method = getattr(socket.socket, name)

    @functools.wraps(method)
    def checked(self, *args):
        _audit(event, (self, args[-1]))
        return method(self, *args)

    setattr(socket.socket, name, checked)


@functools.cache
def install():
    sys.addaudithook(_audit)
    for name in ("connect", "bind", "sendto"):
        _check_first(name, f"socket.{name}")
    _check_first("connect_ex", "socket.connect")
