recipe: none
num_envs: 8
# With a shorter horizon or less noise, it often learns to lunge forward and fall.
gamma: 0.995
policy: {log_std: 0.0}
gae_lambda: 0.9
trust_region: {max_kl: 0.04, final_max_kl: 0.002, cg_iterations: 20}
critic: {hidden_sizes: [256, 256], activation: relu, layer_norm: true, learning_rate: 0.0005}
