recipe: none
total_steps: 2_000_000
num_envs: 8
gae_lambda: 0.9
# Small last steps settle the gait: one fall costs as much as a third of the course earns.
trust_region: {max_kl: 0.03, final_max_kl: 0.002}
critic: {hidden_sizes: [128, 128], activation: relu, layer_norm: true}
