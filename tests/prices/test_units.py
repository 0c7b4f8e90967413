"""Usage that is not tokens, from the reporting route to an estimate."""

import httpx2
import pytest
from harness import form_on, reported

MODEL = "openai/acme-1"


def used(model=MODEL, **kinds):
    return reported(model=model, provider=model.partition("/")[0], other_usage=kinds)


@pytest.mark.parametrize(
    ("kind", "rate", "count", "usd"),
    [
        ("generated_images", 40, 2, 0.08),
        ("output_images", 40, 2, 0.08),
        ("audio_seconds", 0.36, 90, 0.009),
        ("input_characters", 15, 1_000, 0.015),
        ("search_units", 2, 3, 0.006),
    ],
)
def test_a_call_with_no_tokens_is_priced_in_its_own_unit(tenant, kind, rate, count, usd):
    tenant.report(call := used(**{kind: count}))
    assert f"--rate {kind}=USD" in tenant.call(call)["fix_lines"][0]
    tenant.write("/prices", {"model": MODEL, "other": {kind: rate}}, "PUT")
    assert tenant.call(call)["estimated_cost_usd"] == usd


@pytest.mark.parametrize(
    ("call", "usd"),
    [
        (used("openai/whisper-1", audio_seconds=90), 0.009),
        (used("groq/whisper-large-v3-turbo", audio_seconds=1), 0.000111111),
        (used("openai/tts-1", input_characters=1_000), 0.015),
        (reported(model="gpt-image-1.5", input_tokens=100, output_tokens=1_000), 0.0325),
        (reported(model="rerank-v5.0-pro", provider="cohere", api="rerank", input_tokens=40_000), 0.002),
        (reported(model="whisper-1", provider="openai", input_tokens=100, output_tokens=10), None),
        (used("openai/gpt-5", web_searches=3), None),
    ],
)
def test_the_list_prices_a_model_only_in_the_unit_that_it_is_billed_in(tenant, call, usd):
    tenant.report(call)
    assert tenant.call(call)["state"] == ("estimated" if usd else "not_measured")
    assert tenant.call(call)["estimated_cost_usd"] == (usd or 0)


def test_a_kind_that_we_do_not_know_needs_its_unit(tenant):
    tenant.report(call := used(input_frames=7_200))
    assert "--unit input_frames=UNIT" in tenant.call(call)["fix_lines"][0]
    command = ("prices", "set", MODEL, "--rate", "input_frames=2")
    assert "name its unit" in tenant.cli(*command, ok=False)
    tenant.cli(*command, "--unit", "input_frames=images")
    assert tenant.call(call)["estimated_cost_usd"] == 14.4
    tenant.write("/prices", {"model": MODEL, "other": {"input_frames": 1}}, "PUT")
    assert tenant.call(call)["estimated_cost_usd"] == 7.2
    assert tenant.read("/prices")[0]["units"] == {"input_frames": "images"}


def test_a_known_kind_keeps_its_own_unit(tenant):
    price = {"model": MODEL, "other": {"audio_seconds": 1}, "units": {"audio_seconds": "uses"}}
    assert "its rate is per hour" in tenant.put("/api/v1/prices", json=price).json()["detail"]


def test_a_reported_failure_keeps_its_code_and_refuses_its_text(tenant):
    tenant.report(call := reported(model="gpt-4o", error="429 rate_limit_error"))
    assert tenant.call(call)["fix"].startswith("It failed with 429 rate_limit_error. The provider's rate limit")
    refused = tenant.post("/api/v1/calls", json={"calls": [reported(model="gpt-4o", error="The prompt was: a")]})
    assert "calls[0].error" in refused.json()["detail"]


def test_the_consoles_form_asks_for_the_unit_of_a_kind_that_we_do_not_know(tenant):
    tenant.report(call := used(input_frames=7_200))
    console = httpx2.Client(base_url=tenant.server.url, follow_redirects=True, trust_env=False)
    console.post("/sign-in", data={"key": tenant.key})
    action, fields = form_on(console.get("/prices", params={"model": MODEL}), "Set and reprice")
    assert "name its unit" in console.post(action, data=fields | {"input_frames": "2"}).text
    console.post(action, data=fields | {"input_frames": "2", "unit:input_frames": "seconds"})
    assert tenant.call(call)["estimated_cost_usd"] == 4
    assert "input frames: $2.00 per hour" in console.get(f"/calls/{call['call_id']}").text
