#!/usr/bin/env bash
# Written by `amessage aea init`, which will replace it. Names the most urgent unread message, one for each run.
if ! bash "$(dirname "$0")/amessage-check.sh" --next; then
  echo "Read that file, and deal with it as .aea/aea-rules.md says. Then run \`bash .aea/scripts/amessage-aea.sh done FILE\`, and this again."
else
  echo "No unread messages."
fi
