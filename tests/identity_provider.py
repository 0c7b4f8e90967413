"""A stand-in identity provider that signs whatever a test asks for, so that bad tokens can be tried too."""

import base64
import hashlib
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx2
from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "aisoc-cost", "made-up-secret"


def unpadded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class IdentityProvider(ThreadingHTTPServer):
    """It lets a code be used again, so that refusing a replay is left to the product."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.key = f"http://127.0.0.1:{self.server_port}", RSAKey.generate_key(2048, {"kid": "one"})
        self.codes, self.userinfo = {}, {}
        self.variables = {"AISOC_OIDC_ISSUER": self.url, "AISOC_OIDC_CLIENT_ID": CLIENT_ID}
        self.variables["AISOC_OIDC_CLIENT_SECRET"] = CLIENT_SECRET
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def callback(self, browser, claims, *, after=None, signed_by=None):
        """Begin a sign-in, and give the address that the browser would come back to. A claim of None is left out."""
        sent_to = browser.get("/sign-in/company", params={"after": after}, follow_redirects=False).headers["location"]
        asked, code, now = dict(parse_qsl(urlsplit(sent_to).query)), uuid.uuid4().hex, int(time.time())
        usual = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 300, "nonce": asked["nonce"]}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        if signed_by == "nobody":
            token = f"{unpadded(json.dumps({'alg': 'none'}).encode())}.{unpadded(json.dumps(claims).encode())}."
        else:
            token = jwt.encode({"alg": "RS256", "kid": "one"}, claims, signed_by or self.key)
        self.codes[code] = asked["code_challenge"], token, claims.get("sub")
        return f"{asked['redirect_uri']}?code={code}&state={asked['state']}"

    def sign_in(self, server, claims, **options):
        """A browser, with the page that it landed on as `landed`."""
        browser = new_browser(server)
        browser.landed = browser.get(self.callback(browser, claims, **options))
        return browser


def new_browser(server):
    return httpx2.Client(base_url=server.url, follow_redirects=True, trust_env=False, timeout=60, verify=False)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        if self.path == "/jwks":
            return self._reply({"keys": [provider.key.as_dict(private=False)]})
        if self.path == "/userinfo":
            subject = provider.codes[self.headers["authorization"].split()[1]][2]
            return self._reply({"sub": subject} | provider.userinfo.get(subject, {}))
        places = {f"{name}_endpoint": f"{provider.url}/{name}" for name in ("authorization", "token", "userinfo")}
        algorithms = {"id_token_signing_alg_values_supported": ["RS256", "none"]}
        return self._reply({"issuer": provider.url, "jwks_uri": f"{provider.url}/jwks"} | places | algorithms)

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        if (
            self.headers["authorization"].split()[1]
            != base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        ):
            return self._reply({"error": "invalid_client"}, 401)
        challenge, token, _ = self.server.codes.get(form["code"], (None, None, None))
        if challenge != unpadded(hashlib.sha256(form["code_verifier"].encode()).digest()):
            return self._reply({"error": "invalid_grant"}, 400)
        return self._reply({"access_token": form["code"], "token_type": "Bearer", "id_token": token})

    def _reply(self, body, status=200):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
