# Q is easy to fit here, so it does best alone, on short targets and with twice the policy steps.
# Replayed states keep each step from fitting a few strides at the cost of the rest.
action_value: {gae_share: 0.0, return_steps: 2, minibatches: 64, replayed_states: 768}
batch_size: 512
gamma: 0.98
# Large early steps often flip it onto its back for good. Large late ones leave a slow gait behind.
trust_region: {max_kl: 0.012, final_max_kl: 0.06}
# For the same reasons the noise starts low, and ends hardly lower.
policy: {log_std: -1.0, final_log_std: -1.5}
# V only sets the surrogate's scale.
critic: {hidden_sizes: [64, 64], epochs: 1, minibatch_size: 256}
