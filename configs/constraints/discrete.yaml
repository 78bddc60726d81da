# Constraints, with no Box among the actions.
# Small last steps settle the policy on its limit.
trust_region: {final_max_kl: 0.0005}
# The best policy within a limit mixes its choices.
evaluation: {deterministic: false}
