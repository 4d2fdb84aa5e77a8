#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. The other scripts source it, with $aea set to this .aea folder.
# It sets $inbox, and $python to the Python that has aMessage, so that nothing depends on PATH.
inbox=$aea
if [ ! -d "$aea/.amessage/finished" ]; then
  # A git worktree shares the inbox of the checkout that has one.
  below_top=$(git -C "$aea" rev-parse --show-prefix 2>/dev/null)
  checkouts=$(git -C "$aea" worktree list --porcelain 2>/dev/null)$'\n'
  while [ -n "$checkouts" ] && [ "$inbox" = "$aea" ]; do
    line=${checkouts%%$'\n'*} checkouts=${checkouts#*$'\n'}
    other=${line#worktree }/${below_top%/}
    [[ $line == "worktree "* && -d $other/.amessage/finished ]] && inbox=$other
  done
fi

python=
no_python="This inbox is not set up on this machine, so no mail arrives. The user can run \`amessage aea init\`."
if { read -r python <"$inbox/.amessage/python"; } 2>/dev/null; then
  no_python="Cannot run $python, so mail cannot be listed or sent. The user can allow that, or run \`amessage aea init\` again."
fi
