"""Checkpoints and exported policies."""
