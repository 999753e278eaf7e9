"""The engine of a barrier with `period`. Each slot holds runs, and a period fires from the slots that it needs.

engine     the interface
life       each change of a period's state, with their table
replay     one evaluation, step by step: which period fires next, and with which runs
review     which periods are open, and which are skipped, outdated or have expired
closing    when one period closes
reruns     how a rerun puts that off
sequence   which earlier period holds it, under `in_order`
reading    when a close is final
needs      which slots a period needs
slots      the completions of each slot
start      where it starts: at an arming, or for one date
diagnosis  what each open period lacks
edits      what an edit keeps
"""
