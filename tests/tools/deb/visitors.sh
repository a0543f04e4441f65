# shellcheck shell=bash
# The private Tor network and its visitors, for scripts/test-deb and scripts/test-compose.

network=$STAGE/share/network

await_network() {
    within 200 test -f "$network/socks-port" || { echo "FAIL  the private network does not come up" && exit 1; }
}

# Prints a script that runs Debian's tor with the private network's authorities.
confined_tor() {
    local options=() name value
    while read -r name value; do options+=("--$name" "$value"); done <"$network/torrc"
    printf '#!/bin/sh\nexec /usr/bin/tor "$@" %s\n' "${options[*]@Q}"
}

# visit SOCKS-PORT ADDRESS SECONDS: prints the page. A user name of its own gives each visit a new circuit.
visit() {
    curl --silent --show-error --fail --max-time "$3" --noproxy '' --proxy-user "$SRANDOM:x" \
        --socks5-hostname "127.0.0.1:$1" "http://$2/"
}

# serves ADDRESS PATTERN: whether a client of the private network gets such a page.
serves() { within 90 prints "$2" visit "$(<"$network/socks-port")" "$1" 15; }

# start_client FOLDER: sets $client and $socks_port. tor keeps no descriptor on disk, so it is a new visitor each time.
start_client() {
    : >"$1.log"
    tor --defaults-torrc /dev/null -f "$network/torrc" --DataDirectory "$1" --SocksPort auto &>>"$1.log" &
    client=$!
    within 90 grep 'Bootstrapped 100%' "$1.log"
    socks_port=$(sed -n 's/.*Socks listener listening on port \([0-9]*\).*/\1/p' "$1.log")
}

# keep_visiting new|returning ADDRESS PAGE: notes `ok` or `failed` and the seconds of each visit, until told to stop.
keep_visiting() {
    local client='' socks_port began page verdict
    until [ -e "$visitors/stop" ]; do
        [ -n "$client" ] || start_client "$visitors/$1"
        began=$SECONDS verdict=failed
        page=$(visit "$socks_port" "$2" 120 2>&1) && [[ $page =~ $3 ]] && verdict=ok
        echo "$verdict $((SECONDS - began)) $1 $(date +%T) $page" >>"$visitors/visits"
        if [ "$1" = new ]; then
            kill "$client" && wait "$client"
            client=''
        fi
        sleep 1
    done
    [ -z "$client" ] || kill "$client"
    touch "$visitors/$1.done"
}

# start_visitors ADDRESS PAGE: sends new visitors, and one who keeps coming back. It returns once both kinds have come.
start_visitors() {
    visitors=$(mktemp -d "$STAGE/visitors.XXXXXX")
    : >"$visitors/visits"
    keep_visiting new "$@" &
    keep_visiting returning "$@" &
    require "visitors are coming" await_more_visits
}

visits_of() { awk -v kind="$1" '$3 == kind { count++ } END { print count + 0 }' "$visitors/visits"; }
slowest_of() { awk -v kind="$1" '$3 == kind { print $2 }' "$visitors/visits" | sort -n | tail -n 1; }
has_visited() { [ "$(visits_of "$1")" -ge "$2" ]; }

await_more_visits() {
    local new returning
    new=$(visits_of new) returning=$(visits_of returning)
    within 150 has_visited new $((new + 2)) && within 150 has_visited returning $((returning + 2))
}

# Ends the visits, and checks that all of them got the page.
stop_visitors() {
    check "visitors keep coming" await_more_visits
    touch "$visitors/stop"
    require "the last visits end" within 150 test -e "$visitors/new.done" -a -e "$visitors/returning.done"
    local tally
    tally="$(visits_of new) new and $(visits_of returning) returning visits"
    tally+=", of which the slowest took $(slowest_of new) s and $(slowest_of returning) s"
    check "none failed of $tally" fails grep -v '^ok ' "$visitors/visits"
}
