"""The HTTP client against a real server, in the ways that providers answer."""

import asyncio
import gzip
import logging
import ssl
import subprocess
from contextlib import aclosing, asynccontextmanager, suppress

import pytest
from aiohttp import web

from amessage.chain import http
from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Interrupted, Reply, Unreachable
from tests.support import refused


@asynccontextmanager
async def serving(handler, tls=None):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        async with aclosing(Transport()) as transport:
            yield transport, f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class Transport(http.Http):
    aclose = http.Http.close


async def test_logins_queries_chunks_and_gzip_share_one_connection():
    async def echo(request):
        words = (
            f"{request.raw_path} {request.headers['Authorization']} {await request.text()}".encode()
        )
        response = web.StreamResponse(
            status=429, headers={"Retry-After": "7", "Content-Encoding": "gzip"}
        )
        await response.prepare(request)
        for byte in gzip.compress(words):
            await response.write(bytes([byte]))
        return response

    async with serving(echo) as (transport, host):
        endpoint = Endpoint(f"http://me:p%40ss@{host}/v2/a b?key=%2F1")
        for body in b"one", b"two":
            assert await transport.post(endpoint, body) == Reply(
                429, b"/v2/a%20b?key=%2F1 Basic bWU6cEBzcw== " + body, "7"
            )
        assert transport.connections(endpoint) == 1


async def test_a_broken_abandoned_or_endless_reply_never_reaches_the_next_call(monkeypatch):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1000)

    async def answer(request):
        body = await request.read()
        if body == b"break":
            request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            request.transport.close()
        if body == b"slow":
            await asyncio.sleep(0.2)
        return web.Response(body=body * 300 if body == b"large" else body)

    async with serving(answer) as (transport, host):
        endpoint = Endpoint(f"http://{host}")
        for body, failure in (
            (b"break", Interrupted),
            (b"large", Interrupted),
            (b"slow", TimeoutError),
        ):
            with pytest.raises(failure):
                await asyncio.wait_for(
                    transport.post(endpoint, body), 0.1 if body == b"slow" else 10
                )
            assert (await transport.post(endpoint, b"next")).body == b"next"


@pytest.fixture
def tls(tmp_path, monkeypatch):
    subject = "-subj", "/CN=node", "-addext", "subjectAltName=IP:127.0.0.1,DNS:node.test"
    new = "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"
    subprocess.run(["openssl", *new, *subject], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    return tls


def trust(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setattr(http, "_certificates", http._certificates.__wrapped__)


async def test_a_certificate_is_checked(tls, tmp_path, monkeypatch):
    async def answer(request):
        return web.Response(body=b"secure")

    async with serving(answer, tls) as (transport, host):
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await transport.post(Endpoint(f"https://{host}"), b"")
        await transport.close()
        trust(tmp_path, monkeypatch)
        assert (await transport.post(Endpoint(f"https://{host}"), b"")).body == b"secure"


@asynccontextmanager
async def proxy_to(host):
    """Whatever it is asked to reach, it connects to this host."""
    asked = []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(4096):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far_reader, far_writer = await asyncio.open_connection(*host.split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", asked


async def test_calls_and_the_websocket_go_through_a_proxy_but_not_to_this_machine(
    tls, tmp_path, monkeypatch
):
    async def answer(request):
        if request.method == "POST":
            return web.Response(body=b"proxied")
        await (websocket := web.WebSocketResponse()).prepare(request)
        await websocket.send_str(await websocket.receive_str())
        await websocket.close()
        return websocket

    trust(tmp_path, monkeypatch)
    async with serving(answer, tls) as (transport, host), proxy_to(host) as (proxy, asked):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert (await transport.post(Endpoint("https://node.test"), b"")).body == b"proxied"
        outgoing, received = asyncio.Queue(), []
        outgoing.put_nowait(b"echo")
        with pytest.raises(Interrupted):
            await transport.socket(Endpoint("https://node.test"), outgoing, received.append)
        await transport.post(Endpoint(f"https://{host}"), b"")
        assert (asked, received) == (["node.test:443"], ["echo"])
        await transport.close()


@pytest.mark.parametrize(
    "proxy", ["http://me:secret@127.0.0.1:1", "gopher://me:secret@127.0.0.1:1"]
)
async def test_a_proxy_that_does_not_work_is_named_as_the_cause(connect, monkeypatch, proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with refused("node_unreachable") as caught:
        await (await connect("user", url="https://node.test")).link()
    assert "HTTPS_PROXY" in caught.value.resolution
    assert "secret" not in str(caught.value) and "localnet" not in str(caught.value)


async def test_a_redirect_is_named_and_no_log_gets_the_urls_key(connect, caplog):
    async def redirect(request):
        return web.Response(
            status=308, headers={"Location": "https://elsewhere.test/v2/s3cr3t-key"}
        )

    caplog.set_level(logging.DEBUG, logger="httpx2")
    async with serving(redirect) as (_, host):
        with refused("node_refused") as caught:
            await (await connect("user", url=f"http://{host}/v2/s3cr3t-key")).link()
    assert "redirects to https://elsewhere.test" in caught.value.description
    assert (
        "s3cr3t"
        not in f"{caught.value} {[each.getMessage() for each in caplog.records if 'aiohttp' not in each.name]}"
    )
