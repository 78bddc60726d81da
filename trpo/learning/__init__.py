"""One batch in, one update out."""
