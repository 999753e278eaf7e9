"""The `xws` command."""
