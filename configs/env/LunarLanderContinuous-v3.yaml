total_steps: 1_400_000
batch_size: 4096
# The bonus for coming to rest arrives hundreds of steps after the approach.
gamma: 0.997
gae_lambda: 0.99
trust_region: {max_kl: 0.04, final_max_kl: 0.003}
# The lander rests only while no noise fires an engine.
policy: {log_std: -1.0}
# The observations come scaled.
normalize_observations: false
