"""What state things are in, from what is stored. The command line, the page and the checks of an order only read it.

The report is one of its inputs. That says what the engine last found: which periods were open, late or outdated.

status    of a barrier
subjects  of each of its periods or groups, and of each job in them
results   of each firing
fates     of each order
receipts  a firing as people see it, with its launches
"""
