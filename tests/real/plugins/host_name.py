"""A mail client greets with the machine's name, for which it would ask DNS."""

import socket

socket.getfqdn = lambda name="": "localhost"
