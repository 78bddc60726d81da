batch_size: 4096
# The bonus for coming to rest arrives hundreds of steps after the approach.
gamma: 0.997
gae_lambda: 0.99
# With less damping, some runs spend most of their budget hovering.
trust_region: {max_kl: 0.04, final_max_kl: 0.003, damping: 0.3}
# The observations come scaled.
normalize_observations: false
