recipe: none
# Once it stops falling, a smaller batch holds too few falls to learn from.
batch_size: 2048
# A fall begins a hundred steps or more before it happens.
gamma: 0.995
trust_region: {max_kl: 0.04, final_max_kl: 0.001}
# Long targets carry a fall back to the step that caused it.
action_value: {return_steps: 10, minibatches: 48}
# Some noise to the end keeps stumbles in the replay.
policy: {log_std: 0.0, final_log_std: -1.2}
critic: {hidden_sizes: [128, 128], activation: relu, layer_norm: true, epochs: 8}
