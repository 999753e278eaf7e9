"""Dates, with no knowledge of barriers: periods and their labels, working days, deadlines, and dates in text."""
