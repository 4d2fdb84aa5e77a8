"""`agent-config.yaml`: an inbox's agent id, the addresses it trusts, and its policy."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from amessage.errors import AMessageError
from amessage.protocol.text import one_line
from amessage.store.files import as_text, read_limited
from amessage_indexer.aea.folder import Folder

NAME = "agent-config.yaml"
MAX_BYTES = 256 * 1024
TYPES = ("question", "update", "issue", "handoff", "request", "response")
PRIORITIES = ("low", "normal", "high", "urgent")
AUTO = "auto"
APPROVAL = "approval"
AGENT_ID = re.compile(r"[A-Za-z0-9_-]+")
_ADDRESS = re.compile(r"[1-9A-HJ-NP-Za-km-z]{32,44}")
_OUR_NAMES = ("amessage", "policy", "trusted")
DEFAULT_POLICY: dict[str, Any] = {
    "question": AUTO,
    "update": AUTO,
    "response": AUTO,
    "issue": {"low": AUTO, "normal": AUTO},
}


@dataclass(frozen=True)
class InboxSettings:
    """What the file says, once it has been checked. The defaults are for an inbox with no file."""

    agent_id: str | None = None
    trusted: tuple[str, ...] = ()
    policy: dict[str, Any] = field(default_factory=lambda: DEFAULT_POLICY)

    def verdict(self, kind: str | None, priority: str | None) -> str:
        """`AUTO` if the policy lets the agent handle such a message, and otherwise `APPROVAL`."""
        if priority not in PRIORITIES:
            return APPROVAL
        rule = self.policy.get(kind or "")
        if isinstance(rule, dict):
            rule = rule.get(priority)
        return AUTO if rule == AUTO else APPROVAL


class _Loader(yaml.BaseLoader):
    """Reads YAML with every scalar as text, so an id such as `no` or `007` is read as written.

    The loader in C is faster, but deep nesting crashes the whole process there.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, where YAML's own loader would silently keep the last."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            line = node.start_mark.line + 1
            raise ValueError(f"a key appears twice in the section at line {line}")
        return mapping


@lru_cache(maxsize=256)  # The daemon reads every inbox's file on each pass.
def _parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def read_document(folder: Folder) -> dict[str, Any]:
    """The file's top-level keys and values, not checked yet. Empty if there is no file."""
    path = folder.path / NAME
    return parse(folder, read_limited(path, MAX_BYTES)) if path.exists() else {}


def parse(folder: Folder, content: bytes) -> dict[str, Any]:
    """Parse the file's bytes. Raises `bad_inbox_config` unless they are a YAML mapping."""
    try:
        return _mapping(_parse_yaml(as_text(content)), "the file")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise _refusal(folder, error) from None


def load(folder: Folder) -> InboxSettings:
    """An inbox's settings. Raises `bad_inbox_config` if its file has any mistake."""
    document = read_document(folder)
    try:
        if not document and (folder.path / NAME).exists():
            raise ValueError("it is empty, and `amessage aea init` writes it anew")
        ours = _mapping(document.get("amessage"), "amessage", ("trusted", "policy"))
        _refuse_stray_keys(document)
        return InboxSettings(
            agent_id=_agent_id(document),
            trusted=_trusted(ours.get("trusted") or []),
            policy=_policy(ours["policy"]) if "policy" in ours else DEFAULT_POLICY,
        )
    except ValueError as error:
        raise _refusal(folder, error) from None


def _refuse_stray_keys(document: dict[str, Any]) -> None:
    """A policy that is misspelled or badly indented would otherwise be ignored without a word."""
    for name in document:
        if name != "amessage" and name.strip().lower() in _OUR_NAMES:
            raise ValueError(
                f'"{name}" must be spelled and indented as `amessage aea init` wrote it'
            )


def _agent_id(document: dict[str, Any]) -> str | None:
    # Upstream's sender signs with the top-level id, so that one wins.
    agent_id = document.get("agent_id") or _mapping(document.get("agent"), "agent").get("id")
    if not agent_id:
        return None
    if not isinstance(agent_id, str) or not AGENT_ID.fullmatch(agent_id):
        raise ValueError("the agent's id may hold only letters, digits, - and _")
    return agent_id


def _trusted(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and all(_is_address(each) for each in value):
        return tuple(value)
    raise ValueError("amessage.trusted is not a list of addresses")


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and _ADDRESS.fullmatch(value) is not None


def _policy(value: Any) -> dict[str, Any]:
    """The policy, checked. Each type has one verdict, or one for each priority."""
    policy = _mapping(value, "amessage.policy", TYPES)
    for kind, rule in policy.items():
        place = f"amessage.policy.{kind}"
        verdicts = [rule]
        if isinstance(rule, dict):
            verdicts = list(_mapping(rule, place, PRIORITIES).values())
        if any(verdict not in (AUTO, APPROVAL) for verdict in verdicts):
            raise ValueError(f"{place} holds something other than {AUTO} or {APPROVAL}")
    return policy


def _mapping(value: Any, place: str, names: tuple[str, ...] | None = None) -> dict[str, Any]:
    """A section of the file, which may be empty. With `names`, it may have no other key."""
    if not value:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{place} is not a set of `key: value` lines")
    if names is None:
        return value
    unknown = value.keys() - names
    if unknown:
        known = ", ".join(names)
        raise ValueError(f'{place} has the unknown key "{min(unknown)}", and takes {known}')
    return value


def _refusal(folder: Folder, cause: Exception) -> AMessageError:
    description = f"{folder.path / NAME} is refused: {one_line(str(cause), 300)}."
    return AMessageError("bad_inbox_config", description, "Correct it.")
