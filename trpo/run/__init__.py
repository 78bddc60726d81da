"""A run: its loop, and everything that it reads and writes."""
