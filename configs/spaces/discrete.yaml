# No Box among the actions.
trust_region:
  damping: 0.01
