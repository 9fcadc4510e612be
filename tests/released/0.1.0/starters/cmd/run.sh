#!/bin/sh
# Usage: run.sh MODEL.pte INPUTS OUTPUTS
# The inputs and outputs are safetensors files keyed "0", "1", ..., in row-major order.
# Exit 0: it ran. Exit 77: the case is out of scope. Any other code refuses it, and a signal is a crash.

# opgauge's own runtime, with planted bugs, stands in for yours. Start yours with `exec`, so that its signal is seen.
"${OPGAUGE:-opgauge}" exec "$1" --input "$2" --output "$3" --backend faulty >/dev/null
status=$?
# It exits with 2 for a program that it cannot load.
[ "$status" = 2 ] && exit 77
exit "$status"
