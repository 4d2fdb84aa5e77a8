"""The IDL that ships beside the escrow program."""

import json

from amessage.chain.releases import ESCROW

IDL_PATH = ESCROW.path.with_suffix(".json")
IDL = json.loads(IDL_PATH.read_text())
ERROR_NAMES = {error["code"]: error["name"] for error in IDL["errors"]}
