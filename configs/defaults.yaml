env: CartPole-v1             # any Gymnasium ID; module:Id-v0 imports the module first
env_kwargs: {}               # arguments for the environment: env_kwargs.size=9
wrappers: []                 # innermost first: [FlattenObservation,{_target_:pkg.Wrap,size:3}]
network: null                # your own torch module, as module:Class
preset: auto                 # none skips the environment's preset
recipe: auto                 # auto fits the values below to the task; none keeps them

metrics: {}                  # keys of info to log: metrics.fuel=sum (or mean, last, max, min)
constraints: {}              # limits on an episode's expected sum of a key: constraints.cost=25
callbacks: []                # functions called after each update, as module:name
trackers: []                 # also log to these: [wandb,mlflow]

seed: 0
seeds: null                  # a run for each, side by side, inside run_dir: [0,1,2]
total_steps: 1_000_000       # budget in environment steps, rounded up to whole batches
stop_at_return: null         # stop once evaluation.metric reaches this

run_dir: null                # default: a new folder under runs/; with -m, the jobs' parent
resume: null                 # a run to continue; auto continues run_dir, or starts it
init_from: null              # a run whose policy, critics and normalisers start this one
trust_code: false            # let a stored run import the modules that it names

num_envs: 16                 # environments in all
batch_size: 2048             # environment steps per update in all
stagger_steps: 0             # spread the copies' first episodes over this many steps
workers: auto                # processes that collect; 1 is in-process
threads: auto                # threads that share the update
backend: auto                # auto, gymnasium, native or envpool
device: auto                 # auto, cpu, cuda or cuda:N

gamma: 0.99
gae_lambda: 0.95
max_gamma: null              # let gamma rise to this while long traces add little noise
max_gae_lambda: null         # the same for gae_lambda
entropy_bonus: 0.0           # weight of the entropy beside standardised advantages
final_entropy_bonus: null    # where its linear schedule ends; null keeps it constant
log_barrier: 0.0             # the same weight for the mean log-probability of the legal choices
final_log_barrier: null      # where its linear schedule ends; null keeps it constant
rest_when_solved: false      # no update when every step earned one positive reward and none failed
rest_without_reward: false   # no update while neither the batch nor the last episodes earn anything
normalize_observations: true
largest_table: 16384         # a Discrete observation with more values shares its rows of weights
clip_rewards: false          # learn from rewards clipped to [-1, 1]; logged returns stay raw
estimator: gae               # gae, or action_value for more return from each step

trust_region:
  max_kl: 0.01               # limit on the mean KL(old || new) of one step
  final_max_kl: null         # where its linear schedule ends; null keeps it constant
  cg_iterations: 10
  cg_tolerance: 0.01         # relative residual at which to stop; 0 runs every iteration
  damping: 0.1               # added to the Hessian's diagonal
  relative_damping: false    # multiply the damping by the mean of 1/σ² over Box actions
  curvature_fraction: 1.0    # share of the batch whose KL the Hessian is taken of
  backtrack_factor: 0.8
  max_backtracks: 10

policy:
  hidden_sizes: [64, 64]
  activation: tanh           # tanh, relu, elu or silu
  memory: none               # none, gru or lstm
  memory_size: 64
  sequence_length: null      # steps that memory learns over; null: batch_size / num_envs
  log_std: -0.5              # starting noise of Box actions, whose bounds are at -1 and 1
  final_log_std: null        # where a linear schedule of it ends; null learns it
  min_log_std: null          # a floor under the learned noise
  final_min_log_std: null    # where a floor that falls from log_std ends
  final_max_log_std: null    # where a ceiling that falls from log_std ends
  sticky_noise: 0.0          # the chance that a training step keeps the last step's noise
  final_sticky_noise: null   # where its linear schedule ends; null keeps it constant
  action_range: null         # treat wider bounds as if they lay this far from zero
  observation_keys: null     # the keys of a Dict observation that it reads; null: all

critic:
  hidden_sizes: [64, 64]
  activation: tanh
  layer_norm: false
  epochs: 5
  minibatch_size: 256
  learning_rate: 0.001
  final_learning_rate: null  # where its linear schedule ends; null keeps it constant
  refresh_targets: false     # compute the returns anew before each epoch
  forgetting: 0.0            # the least weight of each batch in the targets' statistics
  observation_keys: null

action_value:                # used by estimator=action_value
  hidden_sizes: [128, 128]
  bins: null                 # Q of real actions predicts a histogram of this many; null: one number
  minibatches: 32            # Adam steps on Q per update
  minibatch_size: 256
  learning_rate: 0.001
  replay_size: 200_000       # the latest steps that Q is fitted on
  replayed_states: 0         # replayed states that join the batch's in the policy step
  return_steps: 3            # rewards summed in each target
  target_rate: 0.05          # how far the target network follows Q at each Adam step
  gae_share: 0.5             # share of the GAE surrogate; Q alone fails on some tasks

evaluation:
  every: 100_000             # steps between evaluations; null: only at the end
  episodes: 10               # in each; 0 turns evaluation off
  max_steps: null            # cap on an episode; null: its time limit, or else 30,000
  animation: false           # put one episode of each evaluation in TensorBoard
  deterministic: true        # false samples the actions
  metric: return             # what best, stop_at_return and sweepers go by: return, or a metric
  env: null                  # another environment to evaluate in; null: training's own
  env_kwargs: null           # laid over training's
  wrappers: null

checkpoint:
  every: 100_000             # steps between checkpoints; five minutes also bring one
