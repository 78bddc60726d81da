#!/usr/bin/env bash
# Trains across two network namespaces, cuts the link between them, and resumes.
# Needs root and iproute2. PYTHON names the interpreter.
set -euo pipefail
python=${PYTHON:-python}
folder=$(mktemp -d)
hosts=("trpo-$$-0" "trpo-$$-1")
launchers=()

clean_up() {
    kill "${launchers[@]}" 2>/dev/null || true
    for host in "${hosts[@]}"; do ip netns delete "$host"; done
    rm -r "$folder"
}
trap clean_up EXIT

for host in "${hosts[@]}"; do ip netns add "$host"; done
ip link add wire netns "${hosts[0]}" type veth peer name wire netns "${hosts[1]}"
for rank in 0 1; do
    mkdir "$folder/$rank" # The hosts share no files.
    ip -n "${hosts[rank]}" address add "192.0.2.$((rank + 1))/24" dev wire
    ip -n "${hosts[rank]}" link set wire up
    ip -n "${hosts[rank]}" link set lo up
done

start() {
    launchers=()
    for rank in 0 1; do
        (cd "$folder/$rank" && exec ip netns exec "${hosts[rank]}" \
            "$python" -m torch.distributed.run --nnodes 2 --node-rank "$rank" \
            --master-addr 192.0.2.1 --master-port "$1" -m trpo.train env=CartPole-v1 \
            workers=1 checkpoint.every=4096 run_dir=run resume=auto >>log 2>&1) &
        launchers+=($!)
    done
}

start 29500
for _ in $(seq 600); do
    grep -q "^step" "$folder/0/log" 2>/dev/null && break
    sleep 0.1
done
sleep 0.5
ip -n "${hosts[1]}" link set wire down
SECONDS=0
for launcher in "${launchers[@]}"; do
    if wait "$launcher"; then echo "a host finished without the other" && exit 1; fi
done
echo "Both hosts exited $SECONDS s after the link was cut"
((SECONDS < 60))

ip -n "${hosts[1]}" link set wire up
start 29501
for launcher in "${launchers[@]}"; do wait "$launcher"; done
grep -E "resumed at|^Done" "$folder/0/log"
