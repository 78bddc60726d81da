recipe: none
num_envs: 8
# Once it stops falling, a smaller batch holds too few falls to learn from.
batch_size: 4096
# A fall begins a hundred steps or more before it happens.
gamma: 0.995
# Small last steps, so that the final policy is not one that stumbles.
trust_region: {max_kl: 0.05, final_max_kl: 0.002}
policy: {log_std: 0.0}
critic: {hidden_sizes: [128, 128], activation: relu, layer_norm: true, epochs: 8}
