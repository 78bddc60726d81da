"""The worked examples of docs/examples.md."""
