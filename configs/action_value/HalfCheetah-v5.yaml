# Q is easy to fit here, so it does best alone, with four times as many policy steps.
action_value: {gae_share: 0.0}
batch_size: 256
gamma: 0.98
# Large early steps often flip it onto its back for good. Large late ones leave a slow gait behind.
trust_region: {max_kl: 0.008, final_max_kl: 0.05}
# For the same reasons the noise starts low, and ends hardly lower.
policy: {activation: tanh, log_std: -1.1, final_log_std: -1.5}
# V only sets the surrogate's scale.
critic: {hidden_sizes: [64, 64], epochs: 1, minibatch_size: 256}
