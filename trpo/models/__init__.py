"""From a space to a network and a distribution."""
