recipe: none
# Each batch is two whole episodes.
num_envs: 2
batch_size: 2000
# The best stroke pays off only over hundreds of steps. Shorter traces settle on a slow, wide one.
gamma: 0.999
gae_lambda: 0.99
trust_region: {max_kl: 0.02, final_max_kl: 0.005, cg_iterations: 15}
# Wide noise finds the fast stroke; a learned deviation shrinks too soon.
policy: {log_std: 0.0, final_log_std: -1.2}
critic: {activation: relu, layer_norm: true, epochs: 8}
