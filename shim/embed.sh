#!/usr/bin/env bash
# Usage: shim/embed.sh OUTPUT PROGRAM...
# Writes the C source of shim/programs.h. A program's file name, up to any dot, is its machine.
set -euo pipefail
exec >"$1"
shift

echo '#include "shim/programs.h"'
rows=
for program; do
    machine=$(basename "$program" | cut -d. -f1)
    digest=$(sha256sum <"$program" | cut -c1-16)
    cat <<END
__asm__(".pushsection .rodata; shim_$machine: .incbin \"$program\"; .popsection");
extern const uint8_t shim_${machine}[] __attribute__((visibility("hidden")));
END
    rows+="{\"$machine\", \"$digest\", {shim_$machine, $(stat -c %s "$program")}}, "
done
cat <<END
const struct shim_program *shim_programs(size_t *count) {
    static const struct shim_program programs[] = {$rows};
    *count = ARRAY_SIZE(programs);
    return programs;
}
END
