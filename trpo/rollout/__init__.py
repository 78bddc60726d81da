"""A policy acting in environments, to collect experience or to be scored."""
