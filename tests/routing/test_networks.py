"""Reaching a provider through a corporate proxy, with its own certificate authority, and from odd HTTP servers."""

import asyncio
import gzip
import json
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing, suppress

import pytest
from standin import Reply, Standin
from standin import chat as chat_reply

from aisoc_cost.routing import client


class Tunnels(socketserver.ThreadingTCPServer):
    """A proxy that takes every CONNECT to a port on loopback."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.heads = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, caller, _):
        self.heads.append(head := caller.recv(4096).decode())
        with socket.create_connection(("127.0.0.1", int(head.split()[1].partition(":")[2]))) as provider:
            caller.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            threading.Thread(target=copy, args=(provider, caller), daemon=True).start()
            copy(caller, provider)


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65_536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def network(new_server, tmp_path_factory):
    """OpenAI is behind the proxy, Groq is exempt from it, and Mistral's certificate is for another name."""
    key, certificate = (tmp_path_factory.mktemp("tls") / name for name in ("key.pem", "certificate.pem"))
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=provider -addext"
    names = "subjectAltName=DNS:provider.invalid,DNS:localhost"
    subprocess.run([*command.split(), names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Standin(tls=tls) as provider, Tunnels() as proxy:
        hosts = {"OPENAI": "provider.invalid", "GROQ": "localhost", "MISTRAL": "other.invalid"}
        variables = {
            f"AISOC_PROVIDER_URL_{name}": f"https://{host}:{provider.server_port}" for name, host in hosts.items()
        }
        variables |= dict.fromkeys(
            ("https_proxy", "HTTPS_PROXY"), f"http://ada:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        )
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost")
        pins = {
            "AISOC_MODEL_PIN_TRIAGE": "openai/gpt-4o",
            "AISOC_MODEL_PIN_NL": "groq/a",
            "AISOC_MODEL_PIN_HUNT": "mistral/a",
        }
        server = new_server(SSL_CERT_FILE=certificate, **variables, **pins).start()
        yield server.tenant(), proxy
        server.close()
        proxy.shutdown()


def test_calls_share_one_tunnel_through_the_proxy(network):
    agent, proxy = network
    earlier = len(proxy.heads)
    assert ["benign" in agent.chat("aisoc-triage", stream=stream).text for stream in (False, True)] == [True, True]
    (head,) = proxy.heads[earlier:]
    assert head.startswith("CONNECT provider.invalid:")
    assert "Proxy-Authorization: Basic YWRhOnBAc3M=" in head


def test_a_plain_address_is_asked_of_the_proxy_with_its_password(own_server, upstream):
    proxy = dict.fromkeys(("http_proxy", "HTTP_PROXY"), upstream.url.replace("//", "//ada:p%40ss@"))
    pin = {"AISOC_MODEL_PIN_TRIAGE": "openai/gpt-4o", "AISOC_PROVIDER_URL_OPENAI": "http://provider.invalid/v1"}
    agent = own_server(**proxy, **pin).start().tenant()
    for _ in range(2):
        assert "benign" in agent.chat("aisoc-triage").text
        assert upstream.seen[-1].path == "http://provider.invalid/v1/chat/completions"
        assert upstream.seen[-1].headers["proxy-authorization"] == "Basic YWRhOnBAc3M="


def test_no_proxy_is_honoured(network):
    agent, proxy = network
    earlier = len(proxy.heads)
    assert agent.chat("aisoc-nl").status_code == 200
    assert len(proxy.heads) == earlier


def test_a_certificate_failure_is_named(network):
    agent, _ = network
    reply = agent.chat("aisoc-hunt")
    assert reply.status_code == 502
    assert agent.call(reply)["status"] == "failed"
    assert "certificate that failed verification (Hostname mismatch" in reply.text
    assert "SSL_CERT_FILE" in reply.text


def test_a_redirect_is_followed_on_the_same_host_only(tenant, upstream, monkeypatch):
    def redirected_to(location):
        monkeypatch.setitem(upstream.scripts, "/v1/chat/completions", Reply({}, {"location": location}, 308))
        return tenant.chat("aisoc-copilot")

    assert "benign" in redirected_to("/moved/chat/completions").text
    assert upstream.seen[-1].headers["authorization"] == "Bearer sk-openai"
    assert "too many times" in redirected_to("/v1/chat/completions").text
    with Standin() as elsewhere:
        reply = redirected_to(f"{elsewhere.url}/v1/chat/completions")
    assert elsewhere.seen == []
    assert reply.status_code == 502
    assert f"redirected the call to {elsewhere.url}" in reply.text


def test_a_dead_first_address_is_passed_over_and_the_connection_is_kept_alive(upstream, monkeypatch):
    made, make = [], client._socket
    monkeypatch.setattr(client, "_socket", lambda address: made.append(make(address)) or made[-1])
    # Once its backlog is full, a listener answers nothing, as a dead host does.
    with socket.create_server(("127.0.0.2", upstream.server_port), backlog=0) as dead:
        addresses = [
            (socket.AF_INET, socket.SOCK_STREAM, 6, "", one) for one in (dead.getsockname(), upstream.server_address)
        ]

        async def call():
            sender = client.Client()
            with closing(
                await sender.send("GET", f"http://two.invalid:{upstream.server_port}/v1/models", {}, b"", outside=False)
            ) as reply:
                assert reply.status == 200
                assert made[-1].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            await sender.close()

        with socket.create_connection(dead.getsockname()):
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: addresses)
            asyncio.run(call())
    assert len(made) == 2


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.0 200 OK\r\n\r\nthe start"])
def test_a_provider_that_goes_silent_is_given_up_on(sent, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.2)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sent)
        await reader.read()
        writer.close()

    async def call():
        async with await asyncio.start_server(answer, "127.0.0.1") as provider:
            sender, port = client.Client(), provider.sockets[0].getsockname()[1]
            with pytest.raises(client.Broken, match="broke off"):
                await asyncio.wait_for(sender.ask("GET", f"http://127.0.0.1:{port}/", {}, b"", outside=False), 20)
            await sender.close()

    asyncio.run(call())


BODY = json.dumps(chat_reply({"model": "gpt-4o"})).encode()
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


def test_a_reply_may_end_in_any_way_that_http_allows_and_no_other(own_server):
    replies = {
        SIZED: 200,
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY: 200,
        b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED: 200,
        SIZED + b"HTTP/1.1 500 Unasked\r\nContent-Length: 1\r\n\r\nx": 200,
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + b" " * 3_000_000 + BODY: 200,
        b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(BODY): 200,
        SIZED[:-1]: 502,
        b"SSH-2.0\r\n": 502,
        b"": 502,
    }

    def answer(listener):
        for reply in replies:
            with listener.accept()[0] as caller:
                caller.recv(65_536)
                caller.sendall(reply)
            closed.release()

    closed = threading.Semaphore(0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        agent = own_server(AISOC_MODEL_PIN_TRIAGE="openai/gpt-4o", AISOC_PROVIDER_URL_OPENAI=url).start().tenant()
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        for status in replies.values():
            reply = agent.chat("aisoc-triage")
            assert closed.acquire(timeout=20)
            assert reply.status_code == status
            assert (agent.call(reply)["state"] == "estimated") == (status == 200)
