"""The company's identity provider, over OpenID Connect: sending someone there, and checking its answer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth, OAuthError
from joserfc.errors import JoseError
from msgspec import Struct

from aisoc_cost.cost.labels import is_text
from aisoc_cost.errors import BadGateway, Unauthorized, first_line
from aisoc_cost.ledger.people import Identity
from aisoc_cost.settings import Settings

TIMEOUT_SECONDS, CLOCK_SKEW_SECONDS = 10, 60
CALLBACK = "/sign-in/callback"
_GOOGLE = "https://accounts.google.com"
_SCOPES = "openid email profile"


class Attempt(Struct, frozen=True):
    """One sign-in that has begun. Only the browser that began it holds this."""

    state: str
    nonce: str
    code_verifier: str


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._issuer, self._groups_claim = settings.oidc_issuer or "", settings.oidc_groups_claim
        # Otherwise each request would load the authorities again, and hold up the event loop while it did.
        connection = {"timeout": TIMEOUT_SECONDS, "verify": httpx2.create_ssl_context()}
        self._client: Any = OAuth().register(
            "company",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": _SCOPES, "code_challenge_method": "S256", **connection},
        )

    async def begin(self, callback: str, *, ask_again: bool = False) -> tuple[str, Attempt]:
        """Where to send the browser. With `ask_again`, the provider asks who is there even if it knows."""
        with self._failures():
            # Some providers give groups only for this scope, and others refuse a scope that they do not list.
            has_groups = "groups" in (await self._client.load_server_metadata()).get("scopes_supported", ())
            scope, prompt = f"{_SCOPES} groups" if has_groups else _SCOPES, "login" if ask_again else None
            begun = await self._client.create_authorization_url(callback, scope=scope, prompt=prompt)
        return begun["url"], Attempt(begun["state"], begun["nonce"], begun["code_verifier"])

    async def finish(self, callback: str, attempt: Attempt, code: str) -> tuple[Identity, str]:
        """Who has signed in, and what the provider calls them."""
        with self._failures():
            token = await self._client.fetch_access_token(callback, code=code, code_verifier=attempt.code_verifier)
            claims = await self._client.parse_id_token(token, attempt.nonce, leeway=CLOCK_SKEW_SECONDS)
            if claims is None:
                raise Unauthorized("The identity provider sent no ID token.")
            # Okta's organisation server leaves the address and the groups out of the token.
            if "email" not in claims and "userinfo_endpoint" in await self._client.load_server_metadata():
                claims = {**await self._client.userinfo(token=token | {"userinfo": claims}), **claims}
        return identity_in(claims, self._groups_claim)

    async def check(self) -> list[str]:
        """What is wrong with the provider's description of itself, or with our client's id and secret."""
        with self._failures():
            described = await self._client.load_server_metadata()
            await self._client.fetch_jwk_set()
            try:
                await self._client.fetch_access_token("https://localhost/", code="none", code_verifier="none" * 12)
            except OAuthError as error:
                # A client is checked before its code is.
                if error.error in ("invalid_client", "unauthorized_client"):
                    return ["It does not accept AISOC_OIDC_CLIENT_ID and AISOC_OIDC_CLIENT_SECRET."]
        needs = {
            "response_types_supported": ("code", "the authorization code flow"),
            "code_challenge_methods_supported": ("S256", "PKCE with S256"),
            "token_endpoint_auth_methods_supported": ("client_secret_basic", "a client secret by HTTP Basic"),
        }
        return [
            f"It does not offer {what}." for name, (one, what) in needs.items() if one not in described.get(name, [one])
        ]

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            raise Unauthorized(f"The identity provider's answer was refused ({first_line(error)[:300]}).") from None
        except (httpx2.HTTPError, RuntimeError, ValueError) as error:
            cause = first_line(error)[:300] or type(error).__name__
            raise BadGateway(f"The identity provider at {self._issuer} cannot be used ({cause}).") from None


def identity_in(claims: Mapping[str, Any], groups_claim: str) -> tuple[Identity, str]:
    def text(name: str) -> str | None:
        return value if isinstance(value := claims.get(name), str) and is_text(value) else None

    if (subject := text("sub")) is None:
        raise Unauthorized("The identity provider did not say who has signed in.")
    address = (text("email") or "").lower()
    # Some providers send it as text. Entra ID has a claim of its own.
    verified = str(claims.get("email_verified", claims.get("xms_edov"))).lower()
    if address and str(claims.get("email_verified")).lower() == "false":
        raise Unauthorized(f"The address {address} is not verified. Verify it with the identity provider first.")
    domain = address.rpartition("@")[2]
    if claims["iss"] == _GOOGLE and not text("hd"):
        # A private Google account can have a company's address, and keeps it after its owner has left.
        verified, domain = verified if domain == "gmail.com" else "false", ""
    is_verified = verified == "true" and "@" in address
    if groups_claim in (claims.get("_claim_names") or ()):
        raise Unauthorized(
            "You are in too many groups for the identity provider to list. Ask whoever runs this server."
        )
    identity = Identity(
        issuer=claims["iss"],
        subject=subject,
        full_name=text("name"),
        email=address if is_verified else None,
        domain=domain if is_verified and domain else None,
        groups=_groups(claims, groups_claim),
    )
    return identity, address or text("preferred_username") or text("name") or subject


def _groups(claims: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """The claim may be nested, as Keycloak's `realm_access.roles` is."""
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return tuple(
        one for one in (found if isinstance(found, list) else [found]) if isinstance(one, str) and is_text(one)
    )
