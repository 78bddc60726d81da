"""The tasks on which the defaults are compared with other libraries' defaults."""
