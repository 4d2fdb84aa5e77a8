#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. Lists unread mail, and anything that could be hiding some.
# Exit 0: nothing is unread. Exit 1: there is mail. With --hook it is always 0, so that the output reaches the model.
case $0 in */*) aea=${0%/*}/.. ;; *) aea=.. ;; esac
shopt -s nullglob

# This runs before every prompt, so the usual case uses the shell's own commands alone.
quiet() {
  local process until attention file
  read -r process until attention <"$aea/.amessage/status" && kill -0 "$process" || return
  [ "$attention" = 0 ] && [ "${EPOCHSECONDS:-$(date +%s)}" -lt "$until" ] || return
  for file in "$aea"/message-*.json "$aea"/peers/*/.aea/message-*.json; do
    [ -e "${file%/*}/.processed/${file##*/}" ] || return
  done
}
quiet 2>/dev/null && exit 0

if { read -r python <"$aea/.amessage/python"; } 2>/dev/null && [ -x "$python" ]; then
  exec "$python" -P -m amessage_indexer.aea.check "$aea" "${1:-}"
fi
echo "This inbox is not set up on this machine, so no mail arrives. The user can run \`amessage aea init\`."
