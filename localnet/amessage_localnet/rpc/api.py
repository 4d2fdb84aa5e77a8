"""The HTTP methods, put together."""

from amessage_localnet.core.chain import Chain
from amessage_localnet.rpc.accounts import AccountMethods
from amessage_localnet.rpc.cluster import ClusterMethods
from amessage_localnet.rpc.history import HistoryMethods
from amessage_localnet.rpc.jsonrpc import Dispatcher
from amessage_localnet.rpc.sending import SendingMethods


def dispatcher(chain: Chain) -> Dispatcher:
    """A function from the body of a JSON-RPC request to the body of its reply."""
    return Dispatcher(
        ClusterMethods(chain), AccountMethods(chain), SendingMethods(chain), HistoryMethods(chain)
    )
