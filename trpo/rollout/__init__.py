"""Making environments and collecting experience from them."""
