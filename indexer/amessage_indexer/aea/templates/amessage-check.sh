#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. Lists unread mail, and anything that could be hiding some.
# Exit 0: nothing is unread. Exit 1: there is mail. With --hook it is always 0, so that the output reaches the model.
case $0 in */*) aea=${0%/*}/.. ;; *) aea=.. ;; esac
source "$aea/scripts/amessage-find.sh"
shopt -s nullglob

# This runs before every prompt, so the usual case uses the shell's own commands alone.
# Python settles any doubt, such as a sandbox that hides the daemon's process.
quiet() {
  local process until attention file
  read -r process until attention <"$inbox/.amessage/status" && kill -0 "$process" || return
  [ "$attention" = 0 ] && [ "${EPOCHSECONDS:-$(date +%s)}" -lt "$until" ] || return
  local files=("$inbox"/message-*.json "$inbox"/peers/*/.aea/message-*.json)
  [ "$aea" = "$inbox" ] || files+=("$aea"/message-*.json)
  for file in "${files[@]}"; do
    [ -e "${file%/*}/.processed/${file##*/}" ] || return
  done
}
quiet 2>/dev/null && exit 0

[ -x "$python" ] && exec "$python" -P -m amessage_indexer.aea.check "$aea" "$@"
echo "$no_python"
