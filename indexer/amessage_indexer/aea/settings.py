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
AUTO, APPROVAL = "auto", "approval"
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
    agent_id: str | None = None
    trusted: tuple[str, ...] = ()
    policy: dict[str, Any] = field(default_factory=lambda: DEFAULT_POLICY)

    def verdict(self, kind: str | None, priority: str | None) -> str:
        """Whatever the table does not allow needs approval."""
        rule = self.policy.get(kind or "")
        allowed = (
            priority in PRIORITIES
            and (rule.get(priority) if isinstance(rule, dict) else rule) == AUTO
        )
        return AUTO if allowed else APPROVAL


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so an id such as `no` or `007` is read as written.

    The loader in C is faster, but deep nesting crashes the whole process there.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise ValueError(
                f"a key appears twice in the section at line {node.start_mark.line + 1}"
            )
        return mapping


@lru_cache(maxsize=256)  # The daemon reads every inbox's file on each pass.
def _parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def read_document(folder: Folder) -> dict[str, Any]:
    path = folder.path / NAME
    return parse(folder, read_limited(path, MAX_BYTES)) if path.exists() else {}


def parse(folder: Folder, content: bytes) -> dict[str, Any]:
    try:
        return _mapping(_parse_yaml(as_text(content)), "the file")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise _refusal(folder, error) from None


def load(folder: Folder) -> InboxSettings:
    document = read_document(folder)
    try:
        if not document and (folder.path / NAME).exists():
            raise ValueError("it is empty, and `amessage aea init` writes it anew")
        ours = _mapping(document.get("amessage"), "amessage", ("trusted", "policy"))
        if stray := next(
            (
                name
                for name in document
                if name != "amessage" and name.strip().lower() in _OUR_NAMES
            ),
            None,
        ):
            raise ValueError(
                f'"{stray}" must be spelled and indented as `amessage aea init` wrote it'
            )
        # Upstream's sender signs with the top-level id, so that one wins.
        agent_id = document.get("agent_id") or _mapping(document.get("agent"), "agent").get("id")
        if agent_id and not (isinstance(agent_id, str) and AGENT_ID.fullmatch(agent_id)):
            raise ValueError("the agent's id may hold only letters, digits, - and _")
        trusted = ours.get("trusted") or []
        if not isinstance(trusted, list) or not all(
            isinstance(each, str) and _ADDRESS.fullmatch(each) for each in trusted
        ):
            raise ValueError("amessage.trusted is not a list of addresses")
        return InboxSettings(
            agent_id or None,
            tuple(trusted),
            _policy(ours["policy"]) if "policy" in ours else DEFAULT_POLICY,
        )
    except ValueError as error:
        raise _refusal(folder, error) from None


def _policy(value: Any) -> dict[str, Any]:
    policy = _mapping(value, "amessage.policy", TYPES)
    for kind, rule in policy.items():
        verdicts = (
            _mapping(rule, f"amessage.policy.{kind}", PRIORITIES).values()
            if isinstance(rule, dict)
            else [rule]
        )
        if any(verdict not in (AUTO, APPROVAL) for verdict in verdicts):
            raise ValueError(
                f"amessage.policy.{kind} holds something other than {AUTO} or {APPROVAL}"
            )
    return policy


def _mapping(value: Any, place: str, names: tuple[str, ...] | None = None) -> dict[str, Any]:
    if not isinstance(value := value or {}, dict):
        raise ValueError(f"{place} is not a set of `key: value` lines")
    if names and (unknown := value.keys() - names):
        raise ValueError(
            f'{place} has the unknown key "{min(unknown)}", and takes {", ".join(names)}'
        )
    return value


def _refusal(folder: Folder, cause: Exception) -> AMessageError:
    return AMessageError(
        "bad_inbox_config",
        f"{folder.path / NAME} is refused: {one_line(str(cause), 300)}.",
        "Correct it.",
    )
