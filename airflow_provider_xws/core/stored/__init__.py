"""What is stored, its bytes and its hashes. It writes the current format, and migrates older ones as it reads."""
