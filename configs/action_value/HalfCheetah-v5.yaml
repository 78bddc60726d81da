# Q is easy to fit here, so it does best alone, with more and larger policy steps.
action_value: {gae_share: 0.0}
batch_size: 512
gamma: 0.98
trust_region: {max_kl: 0.05, final_max_kl: 0.01}
policy: {activation: tanh, log_std: -0.9, final_log_std: -1.9}
# V only sets the surrogate's scale.
critic: {hidden_sizes: [64, 64], epochs: 1, minibatch_size: 256}
