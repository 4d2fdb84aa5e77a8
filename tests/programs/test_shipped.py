"""Each program's bytes, IDL, Rust source and reference page agree."""

import re
import struct
from pathlib import Path

import pytest

from amessage.chain.releases import PROGRAMS, code_hash
from tests.programs.idl import IDLS

ROOT = Path(__file__).parents[2]
FIRST_ERRORS = {"escrow": 6000, "coord": 7000}
pytestmark = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)


def errors(program):
    return [(error["code"], error["name"], error["msg"]) for error in IDLS[program.name]["errors"]]


def test_errors_match_the_rust_source(program):
    source = (ROOT / f"programs/{program.name}/src/error.rs").read_text()
    variants = re.findall(r"(?:/// (.+)\n)? +(\w+) = (\d+),", source)
    assert [(int(code), name, message) for message, name, code in variants] == errors(program)
    assert [code - FIRST_ERRORS[program.name] for code, _, _ in errors(program)] == list(
        range(len(variants))
    )


def test_errors_and_size_match_the_reference_page(program):
    page = (ROOT / f"docs/{program.name}-program.md").read_text()
    rows = re.findall(r"^\| (\d{4}) \| `(\w+)` \| (.+) \|$", page, re.M)
    assert [(int(code), name, message) for code, name, message in rows] == errors(program)
    assert f"The program is {len(program.code):,} bytes" in page


def test_the_program_is_sbpf_v3_and_a_listed_release(program):
    magic, version = struct.unpack_from(
        "<4s44xI", program.code
    )  # The version is the ELF header's e_flags.
    assert (magic, version) == (b"\x7fELF", 3)
    assert code_hash(program.code) in program.hashes
