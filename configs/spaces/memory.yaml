# policy.memory is set. Each environment's share of the batch is one sequence: 64 steps here.
num_envs: 32
batch_size: 2048
policy: {hidden_sizes: [64]}
critic: {hidden_sizes: [64, 64]}
# A step that is small on recorded sequences can grow through the memory, so the last ones shrink.
trust_region: {max_kl: 0.01, final_max_kl: 0.001}
