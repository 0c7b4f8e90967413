"""LiteLLM's own caps and limits in `gateway.yaml` never pass for more than they are."""

import gateways
import pytest
import yaml
from harness import eventually


def config(upstream, parameters=None, **sections):
    return {
        "model_list": [gateways.deployment(upstream, "limited", "openai/gpt-4o-mini", **parameters or {})]
    } | sections


@pytest.mark.parametrize(
    ("given", "name", "budget"),
    [
        ({"parameters": {"max_budget": 5}}, "litellm_params.max_budget", "NAME --hard-usd"),
        ({"litellm_settings": {"max_budget": 5}}, "litellm_settings.max_budget", "NAME --hard-usd"),
        ({"litellm_settings": {"max_end_user_budget": 5}}, "max_end_user_budget", "--each user"),
        ({"router_settings": {"provider_budget_config": {"openai": {}}}}, "provider_budget_config", "NAME --hard-usd"),
        ({"include": ["more.yaml"]}, "tag_budget_config", "--tag NAME=VALUE"),
    ],
)
def test_a_cap_on_money_stops_the_start(own_server, upstream, given, name, budget):
    server = gateways.bundled(own_server, upstream, config(upstream, **given))
    (server.data_dir / "more.yaml").write_text("litellm_settings: {tag_budget_config: {red: {}}}")
    problem = server.cli("up", "--port", server.port, ok=False)
    assert f"{name}`, a cap that would not hold" in problem
    assert budget in problem


def test_all_that_must_go_from_another_gateways_config_is_named_at_once(own_server, upstream):
    sections = {
        "litellm_settings": {"max_budget": 5000, "default_key_generate_params": {"max_budget": 10}},
        "general_settings": {"database_url": "postgresql://litellm:s3cret@127.0.0.1:9/litellm"},
    }
    server = gateways.bundled(own_server, upstream, config(upstream, **sections))
    problem = server.cli("up", "--port", server.port, ok=False)
    assert "`litellm_settings.max_budget`" in problem
    assert "--each key" in problem
    assert "`general_settings.database_url`, but the bundled gateway uses no database" in problem
    assert "s3cret" not in problem


def test_rpm_is_no_limit_a_minute_and_an_edit_is_told_why_it_failed(own_server, upstream):
    server = gateways.bundled(own_server, upstream, config(upstream, {"rpm": 2})).start()
    tenant, path = server.tenant(), server.data_dir / "gateway.yaml"
    replies = [tenant.chat("limited") for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200] * 4
    assert "`rpm` limits only its calls at once" in tenant.get("/admin/models").text

    path.write_text(yaml.safe_dump(config(upstream, {"max_budget": 5})))
    eventually(lambda: "a cap that would not hold" in server.output)
    path.write_text(yaml.safe_dump(config(upstream, litellm_settings={"success_callback": ["prometheus"]})))
    eventually(lambda: "No module named 'prometheus_client'" in server.output, seconds=120)
    assert tenant.chat("limited").status_code == 200
