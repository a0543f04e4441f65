# shellcheck shell=bash
# Checks on what commands do, for scripts/test-deb and scripts/test-compose.
#
# A check that fails is reported with what the function `recent_log` prints, and the scenario goes on, so that one run
# shows every fault.
set -uo pipefail

failures=0
trap 'exit $((failures > 0 || $? > 0))' EXIT

# block PAGE HEADING [N]: prints the first or Nth block of shell commands under that heading of a page in docs/.
block() {
    awk -v heading="$2" -v wanted="${3:-1}" '
        /^```/ { in_block = !in_block; printing = in_block && here && $0 == "```sh" && ++count == wanted; next }
        !in_block && /^#+ / { here = substr($0, index($0, " ") + 1) == heading }
        printing { print; found = 1 }
        END { if (!found) print "echo the page has no such block; false" }
    ' "docs/$1"
}

# within SECONDS COMMAND...: tries it until it succeeds, and prints what the last try printed if it never does.
within() {
    local deadline=$((SECONDS + $1)) printed=$STAGE/$BASHPID.try
    until "${@:2}" &>"$printed"; do
        [ $SECONDS -lt $deadline ] || { cat "$printed" && return 1; }
        sleep 0.5
    done
}

# check CLAIM COMMAND...: reports whether it succeeds, and leaves what it printed in $output.
check() {
    if output=$("${@:2}" 2>&1); then
        printf 'ok    %s (%s s)\n' "$1" $SECONDS
        return
    fi
    failures=$((failures + 1))
    printf 'FAIL  %s\n' "$1"
    { tail -n 20 <<<"$output" && recent_log; } | sed 's/^/        /'
}

# require CLAIM COMMAND...: a check without which the rest would only wait in vain.
require() {
    local before=$failures
    check "$@"
    [ $failures -eq "$before" ] || exit
}

fails() { ! "$@"; }

# prints PATTERN COMMAND...: whether its output has a line that fits, whatever its exit code.
prints() {
    local printed
    printed=$("${@:2}" 2>&1)
    printf '%s\n' "$printed"
    grep --quiet --extended-regexp -- "$1" <<<"$printed"
}

# Whether the command of the last check printed such a line.
printed() { prints "$1" echo "$output"; }
