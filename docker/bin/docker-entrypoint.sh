#!/bin/sh
# Choose the data folder, give up root if started with it, and become the command.
set -eu

case "${1:--}" in
    -*) set -- leveret serve "$@" ;;
esac

# Leveret keeps to a folder of its own, $XDG_DATA_HOME/leveret, in whichever one is mounted.
volume=/var/lib/rabbitmq
export XDG_DATA_HOME=$volume
if mountpoint --quiet $volume/mnesia; then
    XDG_DATA_HOME=$volume/mnesia
fi

case $1 in
    leveret | rabbitmq-server) ;;
    *) exec "$@" ;;
esac

for node in "$volume"/mnesia/*@*/; do
    if [ -d "$node" ]; then
        echo "RabbitMQ's data in $node is left as it is: Leveret does not read it" >&2
    fi
done

if [ "$(id --user)" = 0 ]; then
    folder=${RABBITMQ_MNESIA_DIR:-${RABBITMQ_MNESIA_BASE:-$XDG_DATA_HOME}}/leveret
    mkdir --parents "${folder%/*}"
    [ -d "$folder" ] || mkdir --mode 700 "$folder"
    chown --recursive --no-dereference 999:999 "$folder"
    exec setpriv --reuid 999 --regid 999 --clear-groups "$@"
fi
exec "$@"
