"""A waiver, a redo or a drop, from what somebody types to its effect. `view.fates` says what became of each.

request   what was typed: which job, which period or group, and why
planning  whether it can be given, and the order to store
checks    what refuses it
forecast  what will follow, for the one who gives it
effect    how a reader applies it to its cursor
"""
