total_steps: 200_000
gamma: 0.95
trust_region: {max_kl: 0.04, final_max_kl: 0.005}
critic: {epochs: 10, layer_norm: true, activation: relu}
