recipe: none
batch_size: 4096
# The bonus for coming to rest arrives hundreds of steps after the approach.
gamma: 0.995
trust_region: {max_kl: 0.04, final_max_kl: 0.003, damping: 0.1}
# A close critic shows the small cost of firing on the ground. Without it, many runs never rest.
critic: {activation: relu, layer_norm: true}
# The observations come scaled.
normalize_observations: false
