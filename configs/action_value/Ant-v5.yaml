recipe: none
# Each step has 105 inputs to store. The other values here were tuned for a Q with no histogram.
action_value: {replay_size: 100_000, return_steps: 3, bins: null, target_rate: 0.05}
# Noise costs control here. Less of it means a larger Hessian, and the damping grows with that.
policy: {log_std: -1.2, final_log_std: -2.2}
trust_region: {final_max_kl: 0.005, cg_iterations: 15, damping: 1.0}
# With eight noisy joints, the critic's bias costs less than long traces' variance.
gae_lambda: 0.8
# V shares the work with Q.
critic: {hidden_sizes: [128, 128], activation: relu, layer_norm: true, epochs: 3}
