"""The nouns that everything else speaks of: a barrier, its runs, its cursor, a firing, an order and a report."""
