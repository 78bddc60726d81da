# Q is easy to fit here, so twice as many policy steps pay.
batch_size: 512
gamma: 0.98
trust_region: {max_kl: 0.05}
policy: {activation: tanh, log_std: -0.9}
action_value: {minibatches: 32}
# V only sets the surrogate's scale.
critic: {hidden_sizes: [64, 64], epochs: 1, minibatch_size: 256}
