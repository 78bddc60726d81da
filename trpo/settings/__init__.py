"""The types of the settings, and the layers that their values come from."""
