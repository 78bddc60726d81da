recipe: none
# Each step has 348 inputs to store. The other values here were tuned for a Q with no histogram.
action_value: {replay_size: 100_000, return_steps: 3, bins: null, target_rate: 0.05}
# It is still learning at the end, so it keeps more noise and larger steps.
trust_region: {final_max_kl: 0.015, damping: 0.3}
policy: {log_std: -0.4, final_log_std: -1.3}
# Short traces and a wide critic keep the gradient's noise down.
gae_lambda: 0.75
critic: {hidden_sizes: [256, 256], activation: relu, layer_norm: true, learning_rate: 0.0005}
