"""What state things are in, from what is stored. Each status is decided here, and nowhere else.

The command line, the page and the checks of an order only read it.

status    of a barrier
subjects  of each of its periods or groups, and of each job in them
fates     of each order
receipts  a firing as people see it, with its launches
"""
