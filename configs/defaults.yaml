env: CartPole-v1             # any Gymnasium ID; module:Id-v0 imports the module first
env_kwargs: {}               # arguments for the environment: env_kwargs.size=9
wrappers: []                 # innermost first: [FlattenObservation,{_target_:pkg.Wrap,size:3}]
network: null                # your own torch module, as module:Class
preset: auto                 # none skips the environment's preset

seed: 0
total_steps: 1_000_000       # budget in environment steps, rounded up to whole batches
stop_at_return: null         # stop once an evaluation reaches this

run_dir: null                # default: a new folder under runs/; with -m, the jobs' parent
resume: null                 # a run to continue; auto continues run_dir, or starts it
init_from: null              # a run whose policy, critics and normalisers start this one
trust_code: false            # let a stored run import the modules that it names

num_envs: 16                 # environments in all
batch_size: 2048             # environment steps per update in all
workers: auto                # processes that collect; 1 is in-process
threads: auto                # threads that share the update
backend: auto                # auto, gymnasium, native or envpool
device: auto                 # auto, cpu, cuda or cuda:N

gamma: 0.99
gae_lambda: 0.95
entropy_bonus: 0.0           # weight of the entropy beside standardised advantages
normalize_observations: true
clip_rewards: false          # learn from rewards clipped to [-1, 1]; logged returns stay raw
estimator: gae               # gae, or action_value for Box actions

trust_region:
  max_kl: 0.01               # limit on the mean KL(old || new) of one step
  final_max_kl: null         # where its linear schedule ends; null keeps it constant
  cg_iterations: 10
  cg_tolerance: 0.01         # relative residual at which to stop; 0 runs every iteration
  damping: 0.1               # added to the Hessian's diagonal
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

critic:
  hidden_sizes: [64, 64]
  activation: tanh
  layer_norm: false
  epochs: 5
  minibatch_size: 256
  learning_rate: 0.001

action_value:                # used by estimator=action_value
  hidden_sizes: [128, 128]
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
  episodes: 10               # deterministic episodes; 0 turns evaluation off
  max_steps: null            # cap on an episode; null: its time limit, or else 30,000
  animation: false           # put one episode of each evaluation in TensorBoard

checkpoint:
  every: 100_000             # steps between checkpoints; five minutes also bring one
