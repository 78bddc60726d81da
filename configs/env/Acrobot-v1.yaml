recipe: none
total_steps: 400_000
trust_region: {max_kl: 0.02, final_max_kl: 0.002}
