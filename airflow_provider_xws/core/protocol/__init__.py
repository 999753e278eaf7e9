"""Every transition of arming, editing, waiting, claiming and following. It does no I/O, and has no clock and no dice.

Each module's header has the table of its transitions. Where a table says "refuse", the function raises.
The drivers in runtime/ read, ask here, and write what they are told.
"""
