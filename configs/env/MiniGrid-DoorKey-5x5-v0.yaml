total_steps: 150_000
# The image alone: the mission is text, and always the same.
wrappers: [{_target_: FilterObservation, filter_keys: [image]}]
