#!/bin/sh
# Keeps the server running. The sandbox's container ends when this script does.
here=$(dirname "$0")
trap 'kill "$server" 2>/dev/null; exit 0' TERM

status=
while :; do
  node --max-semi-space-size=2 "$here/interpreter.mjs" serve $status &
  server=$!
  wait "$server"
  status=$?
  echo "The interpreter's server ended with status $status. Starting it again." >&2
  sleep 1
done
