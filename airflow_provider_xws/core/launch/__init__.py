"""What a launch sends, and its transitions. Each module with transitions has their table in its header."""
