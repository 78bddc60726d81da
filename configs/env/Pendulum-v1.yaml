recipe: none
total_steps: 300_000
batch_size: 4096
# A swing-up takes about 40 steps.
gamma: 0.95
trust_region: {max_kl: 0.05, final_max_kl: 0.01}
# Wide noise finds the swing; fading it leaves a steady balance.
policy: {log_std: 0.0, final_log_std: -2.0}
critic: {epochs: 10, layer_norm: true, activation: relu}
