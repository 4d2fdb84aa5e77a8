"""Paid calls through x402 `exact`, in an environment of its own: `x402_peer.py NODE_URL`.

It reads `LANES CALLS` lines, and answers each with a line of JSON. The seller is a process apart, as our provider is.
Its facilitator runs in the seller's threads, which spares x402 two HTTP hops. Every RPC URL is given, since the
package's own are public hosts.
"""

import asyncio
import json
import multiprocessing
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import FastAPI
from solana.rpc.api import Client
from solana.rpc.commitment import Confirmed, Finalized
from solders.keypair import Keypair
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import CreateAccountParams, create_account
from solders.transaction import Transaction
from spl.token import instructions as token
from spl.token.constants import MINT_LEN, TOKEN_PROGRAM_ID
from x402 import x402Client, x402FacilitatorSync, x402ResourceServer
from x402.http import PaymentOption
from x402.http.clients import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.http.types import RouteConfig
from x402.mechanisms.svm import FacilitatorKeypairSigner, KeypairSigner
from x402.mechanisms.svm.constants import SOLANA_DEVNET_CAIP2 as NETWORK
from x402.mechanisms.svm.exact import register

FACILITATOR_THREADS = 256


class ThreadedFacilitator:
    def __init__(self, fee_payer: Keypair, url: str) -> None:
        self._blocking, self._threads = (
            x402FacilitatorSync(),
            ThreadPoolExecutor(FACILITATOR_THREADS),
        )
        register.register_exact_svm_facilitator(
            self._blocking, FacilitatorKeypairSigner(fee_payer, url), NETWORK
        )
        self.get_supported = self._blocking.get_supported

    async def verify(self, *arguments: object) -> object:
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self._blocking.verify, *arguments
        )

    async def settle(self, *arguments: object) -> object:
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self._blocking.settle, *arguments
        )


def sell(
    url: str, listener: socket.socket, fee_payer: Keypair, seller: Pubkey, mint: Pubkey
) -> None:
    shop = x402ResourceServer(ThreadedFacilitator(fee_payer, url))
    register.register_exact_svm_server(shop, NETWORK, url)
    price = PaymentOption(
        scheme="exact",
        pay_to=str(seller),
        network=NETWORK,
        price={"amount": "1000", "asset": str(mint)},
    )
    app = FastAPI()
    app.add_middleware(
        PaymentMiddlewareASGI, server=shop, routes={"GET /echo": RouteConfig(accepts=[price])}
    )

    @app.get("/echo")
    async def echo(text: str) -> str:
        return text

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def mint_for(node: Client, buyer: Keypair, seller: Pubkey) -> Pubkey:
    """x402 pays in a token, not in SOL."""
    key, owner = Keypair(), buyer.pubkey()
    rent = node.get_minimum_balance_for_rent_exemption(MINT_LEN).value
    mint, purse = key.pubkey(), token.get_associated_token_address(owner, key.pubkey())
    steps = [
        create_account(
            CreateAccountParams(
                from_pubkey=owner,
                to_pubkey=mint,
                lamports=rent,
                space=MINT_LEN,
                owner=TOKEN_PROGRAM_ID,
            )
        ),
        token.initialize_mint(token.InitializeMintParams(6, TOKEN_PROGRAM_ID, mint, owner)),
        token.create_associated_token_account(owner, owner, mint),
        token.create_associated_token_account(owner, seller, mint),
        token.mint_to(token.MintToParams(TOKEN_PROGRAM_ID, mint, purse, owner, 10**12)),
    ]
    signed = Transaction(
        [buyer, key], Message(steps, owner), node.get_latest_blockhash().value.blockhash
    )
    node.confirm_transaction(
        node.send_transaction(signed).value, Finalized
    )  # x402 reads the mint at that level.
    return mint


async def buy(url: str, port: int, buyer: Keypair, fees_paid: Callable[[], int]) -> None:
    wallet = x402Client().set_spend_controls(False)
    register.register_exact_svm_client(wallet, KeypairSigner(buyer), NETWORK, rpc_url=url)
    async with x402HttpxClient(wallet, timeout=120, trust_env=False) as http:

        async def call() -> float:
            started = time.perf_counter()
            response = await http.get(
                f"http://127.0.0.1:{port}/echo", params={"text": "hello " * 17}
            )
            response.raise_for_status()
            return time.perf_counter() - started

        async def lane(calls: int) -> list[float]:
            return [await call() for _ in range(calls)]

        await call()
        print("{}", flush=True)
        for line in sys.stdin:
            (lanes, calls), before, started = (
                map(int, line.split()),
                fees_paid(),
                time.perf_counter(),
            )
            times = [
                each
                for done in await asyncio.gather(*(lane(calls) for _ in range(lanes)))
                for each in done
            ]
            seconds = time.perf_counter() - started
            print(
                json.dumps(
                    {"seconds": seconds, "times": times, "fee_lamports": fees_paid() - before}
                ),
                flush=True,
            )


def main(url: str) -> None:
    node, (buyer, fee_payer, seller) = Client(url, Confirmed), (Keypair() for _ in range(3))
    for key in buyer, fee_payer:
        node.confirm_transaction(
            node.request_airdrop(key.pubkey(), 10**10).value, sleep_seconds=0.1
        )
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    arguments = url, listener, fee_payer, seller.pubkey(), mint_for(node, buyer, seller.pubkey())
    multiprocessing.get_context("fork").Process(target=sell, args=arguments, daemon=True).start()
    asyncio.run(
        buy(
            url,
            listener.getsockname()[1],
            buyer,
            lambda: -node.get_balance(fee_payer.pubkey()).value,
        )
    )


if __name__ == "__main__":
    main(sys.argv[1])
