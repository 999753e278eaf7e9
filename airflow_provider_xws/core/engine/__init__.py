"""From runs to firings. The rest of the core calls `interface`, and need not know which of the two engines it has.

interface   what an engine does, and which one a barrier has
evaluation  a verdict, with what it was made from
diagnosis   why it still waits, as facts
groups/     the engine of a barrier with no `period`
periods/    and that of one with it

Both engines take in runs the same way:

lanes       which completions lie ahead of the cursor, and how it moves on
filing      which slot a run fills
refire      how a second firing gets its unchanged runs
"""
