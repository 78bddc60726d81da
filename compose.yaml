# Training, and TensorBoard at http://localhost:6006. See docs/docker.md.
#   docker compose up --build              without a GPU
#   docker compose up --build train-gpu    with one
services:
  train: &train
    build: .
    command: >-
      env=${TRPO_ENV:-CartPole-v1} run_dir=runs/${TRPO_RUN:-${TRPO_ENV:-CartPole-v1}}
      resume=auto ${TRPO_SETTINGS:-}
    # Not ./runs, which Docker would make as root where it is missing.
    volumes: [".:/project"]
    depends_on: [tensorboard]
    stop_grace_period: 1m

  train-gpu:
    <<: *train
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  tensorboard:
    build: .
    command: tensorboard --logdir runs --bind_all
    volumes: [".:/project:ro"]
    ports: ["127.0.0.1:6006:6006"]
