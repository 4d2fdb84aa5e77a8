"""The HTTP client against a real server, in the ways that providers answer."""

import asyncio
import gzip
import ssl
import subprocess
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web

from amessage.chain import http
from amessage.chain.endpoints import Endpoint
from amessage.chain.transport import Interrupted, Reply, Unreachable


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
        words = f"{request.raw_path} {request.headers['Authorization']} {await request.text()}".encode()
        response = web.StreamResponse(status=429, headers={"Retry-After": "7", "Content-Encoding": "gzip"})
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
        if (body := await request.read()) == b"break":
            request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            request.transport.close()
        await asyncio.sleep(0.2 * (body == b"slow"))
        return web.Response(body=body * 300 if body == b"large" else body)

    async with serving(answer) as (transport, host):
        endpoint = Endpoint(f"http://{host}")
        for body, failure in (b"break", Interrupted), (b"large", Interrupted), (b"slow", TimeoutError):
            with pytest.raises(failure):
                await asyncio.wait_for(transport.post(endpoint, body), 0.1 if body == b"slow" else 10)
            assert (await transport.post(endpoint, b"next")).body == b"next"


async def test_a_certificate_is_checked(tmp_path, monkeypatch):
    subject = "-subj", "/CN=node", "-addext", "subjectAltName=IP:127.0.0.1"
    new = "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"
    subprocess.run(["openssl", *new, *subject], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    async def answer(request):
        return web.Response(body=b"secure")

    async with serving(answer, tls) as (transport, host):
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await transport.post(Endpoint(f"https://{host}"), b"")
        await transport.close()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        monkeypatch.setattr(http, "_certificates", http._certificates.__wrapped__)
        assert (await transport.post(Endpoint(f"https://{host}"), b"")).body == b"secure"
