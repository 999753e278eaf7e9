"""`make bench`. README.md has the method and the latest figures."""
