"""What `period` adds to a barrier. Each slot is a group that holds runs, and a period fires from the slots it needs.

arguments  what a DAG author writes             cursors    where it starts: at an arming, or for one date
needs      which slots a period needs           slots      the completions of each slot
closing    when one period closes               replay     which period fires next, and with which runs
diagnosis  what each open period lacks          report     that in words
refire     a second firing, made whole          grid       and in letters, for the page
filing     which slot a run fills               reruns     how a rerun holds a period
edits      what an edit keeps
"""
