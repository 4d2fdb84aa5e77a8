#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. It is `amessage aea`, for a tool whose PATH lacks that.
case $0 in */*) aea=${0%/*}/.. ;; *) aea=.. ;; esac
source "$aea/scripts/amessage-find.sh"

case ${1:--} in -*) set -- --help ;; *) set -- "$1" --dir "$aea" "${@:2}" ;; esac
[ -x "$python" ] && exec "$python" -P -m amessage aea "$@"
echo "$no_python" >&2
exit 1
