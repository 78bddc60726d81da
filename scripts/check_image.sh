#!/bin/bash
# Build the Dockerfile without Docker, on a Debian base made here, and run what docs/docker.md
# promises. Needs root, buildah and debootstrap. The base gets a copy of the Python behind .venv,
# which must have a folder of its own, as those from pyenv, uv and conda do.
#
#   scripts/check_image.sh [STORE]
#
# STORE is a folder that keeps the base and the layers for next time; by default nothing is kept.
# The build uses PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_FIND_LINKS (one folder) and PIP_CERT.
# Set STORAGE_DRIVER=vfs where overlay mounts are not allowed.
set -euo pipefail

if [ "$(id -u)" != 0 ] || ! hash buildah debootstrap; then
    echo "error: run this as root, with buildah and debootstrap installed" >&2
    exit 2
fi

# Containers here see this script's /dev, so it takes mounts of its own and Docker's small /dev/shm.
[ -n "${HAS_OWN_MOUNTS:-}" ] || HAS_OWN_MOUNTS=1 exec unshare --mount "$BASH" "$0" "$@"
mount -t tmpfs -o size=64m shm /dev/shm

root=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
store=$(realpath -m "${1:-$scratch/store}")
log=$scratch/log
container=""
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=${STORAGE_DRIVER:-overlay}

buildah() { command buildah --root "$store/images" --runroot "$store/state" "$@"; }

clean_up() {
    local status=$?
    [ "$status" = 0 ] || { tail -n 30 "$log" && echo FAILED; } >&2
    [ ! -s "$scratch/started/pid" ] || stop || true
    [ -z "$container" ] || buildah rm "$container" >/dev/null
    ! mountpoint -q "$store/images/overlay" || umount "$store/images/overlay"
    rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT
touch "$log"

make_base() {
    local base python
    debootstrap --variant=minbase --include=ca-certificates bookworm "$scratch/base"
    python=$("$root/.venv/bin/python" -c 'import sys; print(sys.base_prefix)')
    rm -r "$scratch/base/usr/local"
    cp -a "$python/." "$scratch/base/usr/local"
    base=$(buildah from scratch)
    buildah add "$base" "$scratch/base" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
    buildah commit --rm "$base" localhost/trpo-base
}

# The host's pip settings are mounted, so they stay out of the image.
build() {
    local mounts=(--volume "$scratch/pip.conf:/etc/pip.conf:ro")
    {
        echo "[global]"
        [ -z "${PIP_INDEX_URL:-}" ] || echo "index-url = $PIP_INDEX_URL"
        [ -z "${PIP_EXTRA_INDEX_URL:-}" ] || echo "extra-index-url = $PIP_EXTRA_INDEX_URL"
        if [ -d "${PIP_FIND_LINKS:-}" ]; then
            mounts+=(--volume "$(realpath "$PIP_FIND_LINKS"):/mnt/wheels:ro")
            echo "find-links = /mnt/wheels"
        fi
        if [ -f "${PIP_CERT:-}" ]; then
            mounts+=(--volume "$(realpath "$PIP_CERT"):/mnt/certificates.pem:ro")
            echo "cert = /mnt/certificates.pem"
        fi
    } >"$scratch/pip.conf"
    buildah build --layers --pull-never --format docker "${mounts[@]}" \
        --build-arg BASE_IMAGE=localhost/trpo-base --tag localhost/trpo "$root"
}

# check CLAIM [OWNER]: begin a check. With an owner, mount a new folder of theirs from now on.
check() {
    echo "[$SECONDS s] $1"
    [ $# = 2 ] || return 0
    folder=$(mktemp -d -p "$scratch")
    chown "$2" "$folder"
    chmod 755 "$folder"
}

# Like `docker run [--user $user] -v $folder:/project trpo ARGUMENTS`.
run() {
    buildah run --user "${user:-0:0}" --volume "$folder:/project" \
        --volume "$scratch/started:/mnt/started" \
        "$container" -- "${entrypoint[@]}" "$@" >"$log" 2>&1 </dev/null
}

# start PATTERN ARGUMENTS: run in the background until the output matches.
start() {
    # shellcheck disable=SC2016  # The container's shell expands these.
    local entrypoint=(sh -c 'echo $$ >/mnt/started/pid && exec "$@"' sh "${entrypoint[@]}")
    : >"$log"
    run "${@:2}" &
    for _ in {1..600}; do
        if grep -Eq "$1" "$log"; then return; fi
        sleep 0.1
    done
    return 1
}

# Like `docker stop`: SIGTERM to the first process alone, and ten seconds to act on it.
stop() {
    local pid
    pid=$(<"$scratch/started/pid")
    rm "$scratch/started/pid"
    kill -TERM "$pid"
    timeout 10 tail --pid "$pid" --sleep-interval 0.1 -f /dev/null || kill -KILL "$pid"
    wait $!
}

exits_with() {
    local status=0
    "${@:2}" || status=$?
    [ "$status" = "$1" ]
}

holds_run_of() {
    [ -s "$(echo "$folder"/runs/*/summary.json)" ]
    [ "$(find "$folder" -mindepth 1 -printf '%U:%G\n' | sort -u)" = "$1" ]
}

check "make the base image"
buildah inspect --type image localhost/trpo-base &>/dev/null || make_base >"$log" 2>&1
check "build the Dockerfile"
build >"$log" 2>&1
container=$(buildah from --pull-never localhost/trpo)
read -ra entrypoint < <(
    buildah inspect --format '{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}' "$container" && echo
)
mkdir "$scratch/started"
tiny=(total_steps=128 batch_size=64 num_envs=2 evaluation.episodes=1 evaluation.max_steps=20)

check "with nothing mounted, the user is trpo"
[ "$(buildah run "$container" -- "${entrypoint[@]}" id -un)" = trpo ]

check "the folder's owner trains, and owns the files" 4321:8765
run env=CartPole-v1 "${tiny[@]}"
holds_run_of 4321:8765

check "another user is told why the folder can't be written"
user=5555:5555 exits_with 2 run env=CartPole-v1 "${tiny[@]}"
grep -q "user 5555 can't write to /project" "$log"

check "a folder of root's trains as root, and says so" 0:0
run env=CartPole-v1 "${tiny[@]}"
holds_run_of 0:0
grep -q "running as root" "$log"

check "--user with no passwd entry trains, evaluates, exports and plots" 5555:5555
user=5555:5555 run env=CartPole-v1 run_dir=runs/cart "${tiny[@]}"
user=5555:5555 run evaluate run=runs/cart episodes=1 video=cart.gif
user=5555:5555 run export run=runs/cart output=policy.onnx
user=5555:5555 run plot runs=runs output=curves.png
for file in cart.gif policy.onnx curves.png; do [ -s "$folder/$file" ]; done
holds_run_of 5555:5555

check "two workers run in 64 MB of shared memory, and SIGTERM leaves a checkpoint" 4321:4321
run df --block-size=1M --output=size /dev/shm
grep -qw 64 "$log"
long=(env=CartPole-v1 run_dir=runs/long resume=auto workers=2 evaluation.episodes=0)
start "^step " "${long[@]}" total_steps=1e9 checkpoint.every=1e9
grep -q "workers 2" "$log"
exits_with 143 stop
steps=$(sed -En 's/^Saved at step ([0-9,]+).*/\1/p' "$log")
[ "${steps//,/}" -gt 0 ]
run "${long[@]}" total_steps=$((${steps//,/} + 1))
grep -q "resumed at step $steps" "$log"
holds_run_of 4321:4321

check "TensorBoard serves the run, and stops"
start "TensorBoard .* at http" tensorboard --logdir runs --host 127.0.0.1 --port 0
address=$(grep -Eo "http://127.0.0.1:[0-9]+" "$log")
log=$scratch/request run python -c "
import time, urllib.request
time.sleep(2)
assert b'long' in urllib.request.urlopen('$address/data/runs').read()"
stop || [ $? = 143 ]

check "MuJoCo trains, and records a video with no display" 4321:4321
run env=Hopper-v5 run_dir=runs/hopper "${tiny[@]}"
run evaluate run=runs/hopper episodes=1 max_steps=5 video=hopper.mp4
run python -c "
import imageio_ffmpeg
_, frame, *_ = imageio_ffmpeg.read_frames('hopper.mp4')
assert len(set(frame)) > 100, 'the picture is blank'"
holds_run_of 4321:4321

check "Atari trains with two workers" 4321:4321
run env=ALE/Pong-v5 workers=2 "${tiny[@]}"
holds_run_of 4321:4321

check "Box2D trains" 4321:4321
run env=LunarLander-v3 "${tiny[@]}"
holds_run_of 4321:4321

check "torchrun trains with two ranks" 4321:4321
run torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 \
    -m trpo.train env=CartPole-v1 "${tiny[@]}"
holds_run_of 4321:4321

check "all passed"
