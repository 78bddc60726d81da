# Google's daily prices: trained on days 30 to 1,799, and evaluated on the 535 days that follow.
env: gym_anytrading:stocks-v0
env_kwargs: {frame_bound: [30, 1800]}
wrappers: [stocks.NetOfFees]
total_steps: 100_000
metrics: {total_profit: last}
evaluation:
  env_kwargs: {frame_bound: [1800, 2335]}
  # Every episode is the same. Only the last is played, so the later days choose nothing.
  episodes: 1
  every: null
