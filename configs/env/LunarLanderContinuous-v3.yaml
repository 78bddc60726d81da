recipe: none
batch_size: 4096
# The bonus for coming to rest arrives hundreds of steps after the approach.
gamma: 0.995
gae_lambda: 0.97
# The lander rests only while no noise fires an engine.
policy: {log_std: -1.3}
# Little noise means a large Hessian. Unless the damping grows with it, many runs end up hovering.
trust_region: {max_kl: 0.04, final_max_kl: 0.003, damping: 2.0}
critic: {activation: relu, layer_norm: true}
# The observations come scaled.
normalize_observations: false
