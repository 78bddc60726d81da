# Hydra's entry point. It composes only what the user sets; trpo/run/plan.py lays that over
# ../defaults.yaml, ../spaces, ../env and ../action_value once the environment's spaces are known.
defaults:
  - settings
  - _self_
