"""The IDLs that ship beside the programs."""

import json
import re

from amessage.chain.releases import PROGRAMS

IDLS = {
    program.name: json.loads(program.path.with_suffix(".json").read_text()) for program in PROGRAMS
}
ERROR_NAMES = {error["code"]: error["name"] for idl in IDLS.values() for error in idl["errors"]}
CODES = {"publicKey": "32s", "u64": "Q", "i64": "q", "u32": "I", "u16": "H", "bool": "?"}


def struct_format(idl_fields: list[dict]) -> str:
    """A list shows only as its length."""

    def code(kind: str | dict) -> str:
        match kind:
            case {"array": ["u8", length]}:
                return f"{length}s"
            case {"defined": "State"}:
                return "B"
            case {"vec": _} | "bytes":
                return "I"
        return CODES[kind]

    return "".join(code(field["type"]) for field in idl_fields)


def snake_names(idl_fields: list[dict]) -> list[str]:
    return [re.sub("[A-Z]", r"_\g<0>", field["name"]).lower() for field in idl_fields]
