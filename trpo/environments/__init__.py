"""Making environments, and reading and checking what they give."""
