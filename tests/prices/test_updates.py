"""Keeping both price lists current, from a loopback mirror."""

import json

import pytest
from harness import ago, estimated, eventually, unpriced

from aisoc_cost.routing.litellm.install import packaged_prices
from aisoc_cost.settings import Settings

GATEWAYS = "model_prices_and_context_window.json"


def our_list(filler):
    since = {"constraint": {"start_date": ago(days=1)[:10]}, "prices": {"input_mtok": 2, "output_mtok": 10}}
    names = ["acme-1", "gpt-4o-mini", *(f"filler-{number}" for number in range(filler))]
    models = [{"id": name, "match": {"equals": name}, "prices": [since]} for name in names]
    # Neither a new kind of constraint, nor a known kind with a new key, may stop the update or give a price.
    for name, constraint in (("by-region", {"region": "eu"}), ("on-weekdays", since["constraint"] | {"weekdays": [1]})):
        models.append({"id": name, "match": {"equals": name}, "prices": [since | {"constraint": constraint}]})
    return json.dumps([{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": models}])


@pytest.fixture(scope="module")
def mirror(upstream):
    gateways = packaged_prices(Settings.load().cache_dir).read_text()
    upstream.pages |= {"/good/list": our_list(2_500), f"/good/{GATEWAYS}": gateways}
    upstream.pages |= {"/small/list": our_list(0), f"/small/{GATEWAYS}": '{"m": {"input_cost_per_token": 1}}'}
    upstream.pages |= {"/bad/list": "<html>", f"/bad/{GATEWAYS}": "<html>"}
    return upstream.url


def test_a_server_refreshes_both_lists_by_itself_and_prices_what_was_unpriced(own_server, mirror):
    server = own_server("--no-gateway", LLM_GATEWAY_URL=None).start()
    tenant, calls = server.tenant(), [unpriced(), estimated()]
    tenant.report(*calls)
    server.stop()
    server.env["AISOC_PRICE_UPDATES"] = f"{mirror}/good/list"
    server.start()
    eventually(lambda: "up to date" in server.output, seconds=60)
    tenant.report(later := unpriced())
    assert [tenant.call(call)["display"]["amount"] for call in (*calls, later)] == ["~$0.0054", "~$0.00036", "~$0.0054"]
    for model in ("by-region", "on-weekdays"):
        tenant.report(left_out := unpriced(resolved_model=f"openai/{model}"))
        assert tenant.call(left_out)["reason"] == "no_published_price"
    report = server.cli("doctor")
    assert f"genai-prices of {ago()[:10]}, newly installed or fetched" in report
    assert "The gateway's price list is newly installed or fetched" in report
    assert "disagree on: openai/gpt-4o-mini" in report


@pytest.mark.parametrize(("folder", "cause"), [("small", "prices 2 models"), ("bad", "could not be fetched")])
def test_a_bad_or_shrunken_download_is_refused(own_server, mirror, folder, cause):
    server = own_server(LLM_GATEWAY_URL=None)
    refusal = server.cli("prices", "update", "--url", f"{mirror}/{folder}/list", ok=False)
    assert cause in refusal
    assert refusal.count("The current one is kept") == 2
    assert not (server.data_dir / "litellm-prices.json").exists()
    assert "Price list: genai-prices 0." in server.cli("doctor")
