recipe: none
total_steps: 400_000
# Short episodes and exact states suit short traces.
gae_lambda: 0.8
# Every one of 500 states has to be tried before the policy hardens.
entropy_bonus: 0.02
trust_region: {max_kl: 0.03}
