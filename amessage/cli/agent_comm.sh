# The agent communication library, on a Solana space. Load it with: source <(amessage shell-lib)
# Status: 0 done, 1 refused or not found, 2 a mistake in the call or trouble with the node.

[ -n "${AGENT_BASE_DIR-}" ] || AGENT_BASE_DIR=@HOME@
: "${AGENT_MESSAGE_TTL:=3600}" "${AGENT_TASK_TTL:=86400}" "${AGENT_LOCK_TTL:=300}"
_agent_default_id=agent-$$
: "${AGENT_ID:=$_agent_default_id}"

_agent_python() { @PYTHON@ -P -m "amessage.cli.$1" 3< <([ $# -lt 2 ] || printf '%s\0' "${@:2}"); }

# Settings are read at each call, and need not be exported.
_agent_call() {
  local registered=$AGENT_ID
  [ "$registered" != "$_agent_default_id" ] || registered=
  @PRESETS@AMESSAGE_HOME=$AGENT_BASE_DIR AGENT_ID=$AGENT_ID AGENT_REGISTERED=$registered \
    AGENT_MESSAGE_TTL=$AGENT_MESSAGE_TTL AGENT_TASK_TTL=$AGENT_TASK_TTL AGENT_LOCK_TTL=$AGENT_LOCK_TTL \
    AGENT_TASK_LEASE=${AGENT_TASK_LEASE:-$AGENT_LOCK_TTL} _agent_python shell "$@"
}

agent_register() { _agent_call register "$@" && AGENT_ID=$1; }
agent_unregister() { _agent_call unregister "$@"; }
agent_list() { _agent_call list "$@"; }
agent_status() { _agent_call status "$@"; }
agent_heartbeat() { _agent_call heartbeat "$@"; }

agent_send() { _agent_call send "$@"; }
agent_receive() { _agent_call receive "$@"; }
agent_receive_type() { _agent_call receive_type "$@"; }
agent_broadcast() { _agent_call broadcast "$@"; }
agent_ack() { _agent_call ack "$@"; }

agent_post_task() { _agent_call post_task "$@"; }
agent_claim_task() { _agent_call claim_task "$@" && _agent_claim="$AGENT_ID $1" _agent_claimed_as=${2:-$AGENT_ID}; }
agent_complete_task() { _agent_as_claimant complete_task "$@"; }
agent_fail_task() { _agent_as_claimant fail_task "$@"; }
agent_list_tasks() { _agent_call list_tasks "$@"; }
agent_get_task() { _agent_call get_task "$@"; }

# A script may claim under another id than the one it registered.
_agent_as_claimant() {
  local AGENT_ID=$AGENT_ID
  [ "$AGENT_ID ${2-}" != "${_agent_claim-}" ] || AGENT_ID=$_agent_claimed_as
  _agent_call "$@"
}

agent_set_state() { _agent_call set_state "$@"; }
agent_get_state() { _agent_call get_state "$@"; }
agent_delete_state() { _agent_call delete_state "$@"; }
agent_list_state() { _agent_call list_state "$@"; }
agent_increment_state() { _agent_call increment_state "$@"; }
agent_wait_for() { _agent_call wait_for "$@"; }

agent_lock() { _agent_call lock "$@"; }
agent_unlock() { _agent_call unlock "$@"; }

# The command runs in this shell and finds the fencing number in AMESSAGE_FENCE.
agent_with_lock() {
  if [ $# -lt 4 ]; then
    echo "usage: agent_with_lock NAME AGENT LEASE COMMAND..." >&2
    return 2
  fi
  local _agent_taken _agent_status=0
  _agent_taken=$(_agent_call take "$1" "$2" "$3") || return
  local -x AMESSAGE_FENCE=${_agent_taken% *}
  {
    "${@:4}" || _agent_status=$?
    echo >&9
  } 9> >(_agent_keep "$1" "$2" "$3" "$AMESSAGE_FENCE" "${_agent_taken#* }")
  _agent_call unlock "$1" "$2" "$AMESSAGE_FENCE" || return $((_agent_status ? _agent_status : $?))
  return "$_agent_status"
}

# Renews until it reads a line, and releases if the shell ends first. A short command is over before Python starts.
_agent_keep() {
  [ "$5" -gt 0 ] && read -r -t "$5" || _agent_call keep "${@:1:4}" || read -r || :
}

if ! declare -F json_object >/dev/null; then
  json_object() { _agent_python json_object "$@"; }
fi
