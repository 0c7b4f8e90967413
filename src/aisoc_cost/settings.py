"""Settings, read from the environment. A malformed one stops the start with its name; none falls back."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, HttpUrl, ValidationError

from aisoc_cost.cost.amounts import SECONDS, WHOLE, Dollars
from aisoc_cost.errors import UserError

MAX_WINDOW_SECONDS = 366 * 86_400
_UNPREFIXED = {"gateway_url": "LLM_GATEWAY_URL", "gateway_key": "LITELLM_MASTER_KEY"}


def _url(value: str) -> str:
    try:
        HttpUrl(value)
    except ValidationError:
        raise ValueError("it must be a URL that starts with http:// or https://") from None
    return value.rstrip("/")


def _issuer(value: str) -> str:
    url = _url(value.strip().removesuffix("/.well-known/openid-configuration"))
    if not url.startswith("https://") and HttpUrl(url).host not in ("127.0.0.1", "localhost", "[::1]"):
        raise ValueError("it must start with https://, since whoever answers there decides who gets in")
    return url


def _schedule(value: str) -> str:
    try:
        return value.lower() if value.lower() in ("daily", "off") else _url(value)
    except ValueError:
        raise ValueError("it must be daily, off, or a mirror's URL") from None


def _postgres_url(value: str) -> str:
    if not re.match(r"postgres(ql)?(\+\w+)?://", value):
        raise ValueError("it must start with postgresql://; leave it unset for SQLite")
    return value


WindowSeconds = Annotated[int, Field(ge=1, le=MAX_WINDOW_SECONDS), SECONDS]
TokenCap = Annotated[int, Field(ge=0, le=10**15), WHOLE]
Url = Annotated[str, AfterValidator(_url)]
Words = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda text: tuple(re.findall(r"[^,\s]+", text)) if isinstance(text, str) else text),
]


class Settings(BaseModel, frozen=True):
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("aisoc-cost"))
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("aisoc-cost"))
    database_url: Annotated[str, AfterValidator(_postgres_url)] | None = Field(None, repr=False)
    trusted_proxies: Words = ("127.0.0.1", "::1")
    log_format: Literal["text", "json"] = "text"

    gateway_url: Url | None = None
    gateway_key: str | None = Field(None, repr=False)
    gateway_workers: int = Field(1, ge=1, le=64)
    direct_routes: Literal["on", "off"] = "on"

    self_hosted_models: Words = ()
    extra_body_keys: Words = ()
    max_open_calls: int = Field(4096, ge=1)
    body_memory_mib: int = Field(512, ge=256)
    byok_reference_model: str | None = None
    price_updates: Annotated[str, AfterValidator(_schedule)] = "daily"

    budget_hard_usd: Dollars | None = None
    budget_soft_usd: Dollars | None = None
    budget_run_usd: Dollars | None = None
    budget_hard_tokens: TokenCap | None = None
    budget_window_seconds: WindowSeconds = 86_400
    budget_unpriced: Literal["allow", "refuse"] = "allow"
    budget_wait_seconds: float = Field(30, gt=0, le=600)
    webhook_url: Url | None = None
    public_url: Url | None = None

    oidc_issuer: Annotated[str, AfterValidator(_issuer)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_groups_claim: str = "groups"

    operator_name: str | None = Field(None, max_length=200)

    @property
    def price_mirror(self) -> str | None:
        return None if self.price_updates in ("daily", "off") else self.price_updates

    @classmethod
    def load(cls, **overrides: Any) -> "Settings":
        # A misspelt cap would otherwise be no cap.
        caps = [name for name in cls.model_fields if name.startswith("budget_")]
        for unknown in variables_under("AISOC_BUDGET_").keys() - {name.removeprefix("budget_") for name in caps}:
            raise UserError(f"AISOC_BUDGET_{unknown.upper()} is no setting. Use {', '.join(map(cls.variable, caps))}.")
        environment = {name.upper(): text for name, text in os.environ.items()}
        given = {name: text for name in cls.model_fields if (text := environment.get(cls.variable(name)))}
        missing = [name for name in ("oidc_issuer", "oidc_client_id", "oidc_client_secret") if name not in given]
        if 0 < len(missing) < 3:
            raise UserError(f"Company sign-in also needs {' and '.join(map(cls.variable, missing))}.")
        try:
            return cls.model_validate(given | {name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            field, problem = first_problem(error)
            raise UserError(f"{cls.variable(field)} is malformed: {problem}.") from None

    @staticmethod
    def variable(field: str) -> str:
        return _UNPREFIXED.get(field, f"AISOC_{field.upper()}")


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The field at fault, and what is wrong with it."""
    first = error.errors()[0]
    return str(first["loc"][0]), first["msg"].removeprefix("Value error, ")


def variables_under(prefix: str) -> dict[str, str]:
    """A family of variables, such as the pins, by the lower-cased rest of each name."""
    return {
        name.removeprefix(prefix).lower(): value.strip()
        for name, value in os.environ.items()
        if name.startswith(prefix) and value.strip()
    }


def url_from(variable: str, value: str) -> str:
    try:
        return _url(value)
    except ValueError as error:
        raise UserError(f"{variable} is malformed: {error}.") from None
