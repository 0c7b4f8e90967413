"""The price rule, on the real list."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec.structs import replace

from aisoc_cost.cost import clock
from aisoc_cost.cost.models import ROLES, concrete
from aisoc_cost.cost.money import to_nano
from aisoc_cost.cost.usage import Usage
from aisoc_cost.prices.book import PriceBook, sample_call
from aisoc_cost.prices.published import bundled

BOOK = PriceBook(bundled())
NEW_YEAR = datetime(2027, 1, 1, 12, tzinfo=UTC)


def price(model, provider=None, at=NEW_YEAR, named_by_reply=False, call_count=1, **counts):
    usage = Usage(**{"input": 1200, "output": 300} | {kind.removesuffix("_tokens"): n for kind, n in counts.items()})
    call = replace(sample_call(concrete(model, provider)), started_at=clock.to_micros(at), usage=usage)
    estimate = BOOK.estimate(replace(call, named_by_reply=named_by_reply, call_count=call_count))
    return estimate and estimate.priced / 1e9


@pytest.mark.parametrize("name", ["gpt-4o-mini", "OpenAI/GPT-4o-Mini", "gpt-4o-mini-2024-07-18", "gpt-4o-mini-latest"])
def test_a_whole_name_is_priced(name):
    assert price(name) == 0.00036


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-4o-mini-acme", "acme-gpt-4o-mini", "claude-sonnet-4-5-turbo", "gpt-4o-mini-99999999", "ft:gpt-4o:acme"),
        *(
            "llama-3.1-8b",
            "gpt-oss-120b",
            "openai/gpt-oss-120b",
            "acme/gpt-4o-mini",
            "azure/gpt-4o",
            "ollama/gpt-4o",
            "openai/aisoc-triage",
        ),
        *(f"aisoc-{role}" for role in ROLES),
    ],
)
def test_a_look_alike_an_alias_or_an_open_weight_name_is_not(name):
    assert price(name) is None


@pytest.mark.parametrize("name", ["whisper-1", "tts-1-hd", "dall-e-3", "omni-moderation-latest"])
def test_openais_other_closed_models_need_no_prefix(name):
    assert concrete(name) == f"openai/{name}"


def test_no_look_alike_of_any_listed_model_is_priced():
    look_alikes = [f"{name}{tail}" for name in bundled().names for tail in ("-acme", "x9")]
    assert len(look_alikes) > 5_000
    assert [name for name in look_alikes if price(name) is not None] == []


def test_azure_borrows_openais_price_only_for_the_model_that_its_reply_names():
    assert price("gpt-4o-mini-2024-07-18", "azure", named_by_reply=True) == 0.00036


@pytest.mark.parametrize(
    ("model", "used", "usd"),
    [
        ("gpt-4o-mini", {"cache_read_tokens": 1024}, 0.0002832),
        ("gpt-4o-mini", {"cache_write_tokens": 10}, None),
        ("gpt-4o-mini", {"other": {"input_audio": 5}}, None),
        ("gpt-4o-mini", {"other": {"input_image": 500}}, 0.00036),
        ("gpt-4o-mini", {"other": {"web_searches": 2}}, 0.02036),
        ("gpt-4o-mini", {"other": {"web_searches": 10**8}}, None),
        ("gpt-4o-mini", {"other": {"code_sessions": 1}}, None),
        ("gpt-4o-mini", {"service_tier": "priority"}, 0.0006),
        ("gpt-4o-mini", {"service_tier": "flex"}, None),
        ("gpt-4o-mini", {"service_tier": "batch", "cache_read_tokens": 5}, None),
        ("text-embedding-3-small", {"output_tokens": 0}, 0.000024),
        ("text-embedding-3-small", {}, None),
        ("claude-haiku-4-5-20251001", {"cache_write_tokens": 1000, "other": {"cache_write_1h": 400}}, 0.00325),
        ("claude-sonnet-4-5", {"input_tokens": 200_000, "output_tokens": 0}, 0.6),
        ("claude-sonnet-4-5", {"input_tokens": 200_001, "output_tokens": 0}, 1.200006),
        ("claude-sonnet-4-5", {"input_tokens": 200_001, "call_count": 2}, None),
        (
            "gemini-2.5-flash",
            {
                "at": datetime(2026, 6, 1, tzinfo=UTC),
                "cache_read_tokens": 200,
                "other": {"input_audio": 500, "cache_audio_read": 100},
            },
            0.001343,
        ),
    ],
)
def test_there_must_be_a_rate_for_all_that_was_used(model, used, usd):
    assert price(model, **used) == usd


@pytest.mark.parametrize(
    ("at", "usd"),
    [
        ("2027-01-01T07:00Z", 2),
        ("2027-01-02T07:00Z", 1),
        ("2027-01-03T02:00Z", 1),
        ("2027-01-04T02:00Z", 2),
        ("2026-08-22T07:00Z", 2),
    ],
)
def test_deepseek_has_no_peak_hours_at_weekends(at, usd):
    off_peak = price("deepseek/deepseek-v4-pro")
    assert price("deepseek/deepseek-v4-pro", at=datetime.fromisoformat(at)) == usd * off_peak


@pytest.mark.parametrize(
    ("model", "used", "usd"),
    [
        ("deepseek/deepseek-v4-pro", {"at": datetime(2026, 8, 10, 7, tzinfo=UTC)}, None),
        ("gpt-4.1", {"other": {"web_search_previews": 1}}, None),
        ("gpt-5", {"other": {"web_search_previews": 1}}, 0.0145),
        ("gpt-5-search-api", {}, None),
        ("perplexity/sonar", {}, None),
        ("gpt-5.6", {"input": 100_000, "cache_write": 100_000, "other": {"cache_write_12h": 100_000}}, 1.259),
        ("gpt-5.6", {"service_tier": "regional"}, None),
    ],
)
def test_where_the_list_is_not_enough_an_estimate_is_right_or_absent(model, used, usd):
    assert price(model, **used) == usd


def test_a_plain_call_costs_what_the_library_says_for_every_model_date_and_hour():
    chance, compared = random.Random(1), 0
    for provider in providers:
        for model in provider.models:
            at = datetime(chance.choice((2025, 2026)), chance.randint(1, 12), 9, chance.randrange(24), tzinfo=UTC)
            asked = chance.choice((900, 300_000))
            name = f"{provider.id}/{model.id}"
            ours = price(name, at=at, input_tokens=asked, named_by_reply=True)
            is_corrected = provider.id == "deepseek" and at.weekday() >= 5
            if ours is not None and not is_corrected and bundled().names[name.lower()] == name.lower():
                theirs = model.calc_price(
                    genai_prices.Usage(input_tokens=asked, output_tokens=300), provider, genai_request_timestamp=at
                )
                assert abs(to_nano(ours) - to_nano(theirs.total_price)) <= 1, name
                compared += 1
    assert compared > 1_500
