# The unbounded knapsack, whose observation holds a mask of the items that still fit.
env: or_gymnasium:Knapsack-v0
wrappers: [{_target_: knapsack.FixedItems, seed: 0}]
total_steps: 100_000
