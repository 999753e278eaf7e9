"""The engine of a barrier with no `period`. Without `group_by` it has one group, whose name is empty.

engine     the interface, and one evaluation step by step
replay     when a group closes
waivers    the runs that a waiver stands for
pairing    whether the jobs have got out of step
diagnosis  what each job lacks
edits      what an edit keeps
"""
