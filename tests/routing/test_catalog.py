"""Resolving a name as the gateway would, for a budget's holds."""

from aisoc_cost.routing.catalog import UNKNOWN, Catalog, Deployment


def entry(name, model, **info):
    return {"model_name": name, "litellm_params": {"model": model}, "model_info": info}


CATALOG = Catalog(
    {
        "data": [
            entry("local", "ollama/qwen"),
            entry("claude-*", "anthropic/claude-*"),
            entry("claude-house-*", "ollama/house"),
            entry("openai/*", "openai/*", input_cost_per_token=1e-6),
        ],
        "fallbacks": [{"local": ["claude-a"]}],
        "prices": {
            "anthropic/claude-a": {"output_cost_per_token": 5e-6, "search_context_cost_per_query": {"low": 0.01}}
        },
        "margins": {"anthropic": {"percentage": 0.1, "fixed_amount": 0.002}, "openai": 0.2},
    }
)


def test_a_wildcard_gives_the_concrete_model_with_its_rates_fees_and_margin():
    rates = {"output_usd": 5e-6, "search_usd": 0.01, "margin_ratio": 0.1, "margin_usd": 0.002}
    assert CATALOG.deployments("claude-a") == (Deployment("anthropic/claude-a", wildcard=True, **rates),)


def test_the_longest_wildcard_wins_and_a_fixed_model_behind_one_is_the_operators_choice():
    assert CATALOG.deployments("claude-house-1") == (Deployment("ollama/house"),)


def test_a_bare_name_finds_its_providers_wildcard():
    assert CATALOG.deployments("gpt-9") == (Deployment("openai/gpt-9", 1e-6, wildcard=True, margin_ratio=0.2),)


def test_a_fallback_may_lead_through_a_wildcard():
    assert [one.model for one in CATALOG.deployments("local")] == ["ollama/qwen", "anthropic/claude-a"]


def test_a_name_that_nothing_serves_is_unknown():
    assert CATALOG.deployments("llama") == UNKNOWN
