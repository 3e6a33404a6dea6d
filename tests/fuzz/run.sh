#!/usr/bin/env bash
# Builds the fuzz targets with clang and runs them under libFuzzer.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly BUILD=build/fuzz CORPUS=tests/fuzz/corpus
all_targets=$(cd $CORPUS && echo *)

usage() {
    cat <<END
Usage: ./dev fuzz [-t SECONDS] [-j JOBS] [TARGET...]

  -t SECONDS  how long each target runs (default 300)
  -j JOBS     how many targets run at once (default 1)

Targets (default all): $all_targets
Each keeps its log, its corpus and any input that failed in $BUILD/work/TARGET/.
END
}

build() {
    [[ -f $BUILD/build.ninja ]] ||
        CC=clang meson setup $BUILD -Dtests=enabled -Dlibfuzzer=true -Dbuildtype=debug \
            -Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false \
            -Dc_args='-fsanitize=fuzzer-no-link -fno-sanitize-recover=all'
    ninja -C $BUILD "${@/#/tests/fuzz/fuzz_}"
}

# Prints one row of the table.
fuzz() {
    local target=$1 work=$BUILD/work/$1 started=$SECONDS result=ok
    mkdir -p "$work/corpus"
    "$BUILD/tests/fuzz/fuzz_$target" -max_total_time="$seconds" \
        -max_len=4096 -len_control=10 -timeout=25 -malloc_limit_mb=256 -print_final_stats=1 \
        -artifact_prefix="$work/" "$work/corpus" "$CORPUS/$target" >"$work/log" 2>&1 ||
        result="FAILED: see $work/log"
    row "$target" $((SECONDS - started)) \
        "$(sed -n 's/^stat::number_of_executed_units: *//p' "$work/log")" \
        "$(sed -n 's/^#.* cov: \([0-9]*\).*/\1/p' "$work/log" | tail -n 1)" "$result"
    [[ $result == ok ]]
}

row() { printf '%-10s %8s %11s %6s  %s\n' "$@"; }

seconds=300 jobs=1
while getopts t:j:h option; do
    case $option in
    t) seconds=$OPTARG ;;
    j) jobs=$OPTARG ;;
    h) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done
shift $((OPTIND - 1))
[[ $seconds =~ ^[1-9][0-9]*$ && $jobs =~ ^[1-9][0-9]*$ ]] || { usage >&2 && exit 2; }
read -ra targets <<<"${*:-$all_targets}"
for target in "${targets[@]}"; do
    [[ -d $CORPUS/$target ]] || { echo "no fuzz target is named $target" >&2 && exit 2; }
done

build "${targets[@]}" >&2
row TARGET SECONDS EXECUTIONS EDGES RESULT
export -f fuzz row
export BUILD CORPUS seconds UBSAN_OPTIONS=print_stacktrace=1 CMOCKA_TEST_ABORT=1
export ASAN_OPTIONS=quarantine_size_mb=16:malloc_context_size=8 # for speed; an input is short-lived
# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\n' "${targets[@]}" | xargs -n 1 -P "$jobs" bash -c 'fuzz "$0"' || exit 1
