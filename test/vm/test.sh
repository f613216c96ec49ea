#!/bin/bash
# Builds Go tests on this machine, and runs them in one guest of vm.sh.
#
#   test.sh PATTERN DIRECTORY...    PATTERN is as for "go test -run"
set -euo pipefail

SELF=$(realpath "${BASH_SOURCE[0]}")
HERE=$(dirname "$SELF")

# in_guest BUILT PATTERN DIRECTORY...
in_guest() {
	local built=$1 pattern=$2 directory status=0
	shift 2
	export NODELAB_PROGRAMS=$built
	echo "Linux $(uname -r)"
	for directory; do
		SECONDS=0
		if (cd "$directory" && "$built/tests/$directory/test" -test.v -test.run "$pattern"); then
			echo "ok    $directory ${SECONDS}s"
		else
			echo "FAIL  $directory ${SECONDS}s"
			status=1
		fi
	done
	return "$status"
}

# on_host PATTERN DIRECTORY...
on_host() {
	local directory
	built=$(mktemp -d /tmp/keeldns-vm.XXXXXX)
	trap 'rm -r "$built"' EXIT
	chmod 755 "$built" # some tests run programs as another user
	export CGO_ENABLED=0
	go build -C "$HERE/../.." -o "$built/keeldns" ./cmd/keeldns
	gcc -o "$built/lookup" "$HERE/../../internal/nodelab/testdata/lookup.c"
	for directory in "${@:2}"; do
		go test -C "$directory" -c -tags e2e -o "$built/tests/$directory/test"
	done
	"$HERE/vm.sh" "$SELF" _guest "$built" "$@"
}

case ${1:-}:$# in
_guest:*) in_guest "${@:2}" ;;
*:[01]) echo "usage: test.sh PATTERN DIRECTORY..." >&2; exit 2 ;;
*) on_host "$@" ;;
esac
