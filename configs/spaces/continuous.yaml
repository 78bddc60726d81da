# A Box among the actions.
trust_region:
  damping: 0.1
