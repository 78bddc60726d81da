recipe: none
num_envs: 8
batch_size: 1024
# 348 inputs leave many directions that one batch says little about, hence more damping.
trust_region: {max_kl: 0.04, final_max_kl: 0.01, damping: 0.3}
# Short traces and a wide critic: at 0.9 and above, the gradient's noise keeps the return near 700.
gae_lambda: 0.75
critic: {hidden_sizes: [256, 256], activation: relu, layer_norm: true, learning_rate: 0.0005}
policy: {log_std: -0.3}
