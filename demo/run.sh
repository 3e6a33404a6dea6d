#!/usr/bin/env bash
# Usage: demo/run.sh [nomad] [CMD...]
# What `./dev demo` runs: starts the agents and a sample task, opens a shell or runs CMD in that, and
# removes them all. Takes orch from $ORCH_BINARY, and Nomad from $NOMAD_BINARY or else PATH.
set -euo pipefail
here=$(dirname "$0")
orch=$ORCH_BINARY nomad=${NOMAD_BINARY:-nomad}
nomad=${nomad##*:}                # the tests list several
unset "${!ORCH_@}" "${!NOMAD_@}" # they belong to some other cluster

agents=()
folder=$(mktemp -d)

say() { echo "demo: $*" >&2; }

clean_up() {
    local pid
    for pid in "${agents[@]}"; do
        kill "$pid" 2>/dev/null || true
        wait "$pid" || true
    done
    rm -rf "$folder"
}
trap clean_up EXIT

# In a session of its own, so that Ctrl-C reaches the command and not the agent.
start_agent() {
    local name=$1
    shift
    TMPDIR=$folder setsid "$@" </dev/null >"$folder/$name.log" 2>&1 &
    agents=("$!" "${agents[@]}")
}

# Runs a command until it succeeds, for as long as the newest agent lives and at most a minute.
await() {
    local deadline=$((SECONDS + 60))
    until "$@" >"$folder/last-try.log" 2>&1; do
        if ! kill -0 "${agents[0]}" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 30 "$folder"/*.log >&2
            say "the sample task did not start"
            exit 1
        fi
        sleep 0.05
    done </dev/null
}

is_listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# Prints the first of three free ports in a row, since Nomad cannot pick its own.
free_ports() {
    local port=$((10000 + RANDOM % 10000))
    while is_listening $port || is_listening $((port + 1)) || is_listening $((port + 2)); do
        port=$((port + 3))
    done
    echo $port
}

write_ports() {
    local file=$1
    shift
    printf '%s\n' 'ports {' "$@" '}' >"$file"
}

# Takes the agent's flags, and sets ORCH_ADDR.
start_orch() {
    if is_listening 4646 || is_listening 4647; then
        write_ports "$folder/orch.hcl" 'http = 0' 'rpc = 0'
        set -- "$@" -config "$folder/orch.hcl"
    fi
    start_agent orch "$orch" agent -dev "$@"
    await grep 'agent ready: ' "$folder/orch.log"
    ORCH_ADDR=http://$(sed -n 's/.*agent ready: http=\([^ ]*\).*/\1/p' "$folder/orch.log")
    export ORCH_ADDR
}

start_nomad_and_gateway() {
    local port
    if ! command -v "$nomad" >/dev/null; then
        say "this needs Nomad: put it on PATH or in NOMAD_BINARY, or install micromamba"
        exit 1
    fi
    port=$(free_ports)
    write_ports "$folder/nomad.hcl" "http = $port" "rpc = $((port + 1))" "serf = $((port + 2))"
    start_agent nomad "$nomad" agent -dev -config "$here/../tests/harness/nomad-offline.hcl" \
        -config "$folder/nomad.hcl"
    await grep 'node registration complete' "$folder/nomad.log"
    await "$nomad" job run -address "http://127.0.0.1:$port" -detach "$here/sample.nomad.hcl"
    say "Nomad is at http://127.0.0.1:$port, and orch is in front of it"
    start_orch -nomad "127.0.0.1:$((port + 1))" -nomad-http "127.0.0.1:$port"
}

if [[ ${1:-} == nomad ]]; then
    shift
    start_nomad_and_gateway
else
    start_orch -sample
fi
await "$orch" alloc exec -job sample true
if (($# == 0)); then
    say "orch is at $ORCH_ADDR until you leave this shell in the sample task"
    say "for a terminal in your browser, open $ORCH_ADDR/ui/"
fi
"$orch" alloc exec -job sample "$@"
