"""A server with the real bundled LiteLLM, whose providers are all the stand-in.

`PROVIDER/MODEL` takes a direct route where it can, and `gateway/PROVIDER/MODEL` always goes through the gateway. The
stand-in gets MODEL, so `upstream.scripts[MODEL]` scripts its reply.
"""

import yaml
from harness import free_port

PROVIDERS = ("openai", "anthropic", "openrouter", "xai", "gemini", "groq", "mistral", "deepseek", "hosted_vllm")
PROVIDERS += ("azure", "cerebras", "deepinfra", "moonshot", "nebius", "novita", "nvidia_nim", "perplexity")
PROVIDERS += ("sambanova", "together_ai", "lm_studio", "llamafile", "cohere")
ALIASES = {
    "aisoc-triage": "ollama_chat/qwen2:1.5b",
    "aisoc-recon": "ollama_chat/qwen2:1.5b",
    "aisoc-summary": "openai/gpt-4o-mini",
    "aisoc-report": "anthropic/claude-sonnet-4-5",
    "aisoc-hunt": "openai/quasar-preview",
    "aisoc-embed": "openai/text-embedding-3-small",
    "gpt-*": "openai/gpt-*",
    "claude-*": "anthropic/claude-*",
}
TRANSLATED = ("ollama", "ollama_chat")
HOUSE_MODELS = {
    "discounted": ("deepseek/house-model", 2.5e-06, 1e-05),
    "marked-up": ("mistral/house-model", 1e-06, 2e-06),
}
OWN_RATES = {"input_cost_per_token": 1e-06, "output_cost_per_token": 4e-06}
DATED_AZURE = {"api_version": "2025-04-01-preview", "base_model": "azure/gpt-4o"}
DEFAULTS = {"temperature": 0.1, "max_tokens": 50, "organization": "org-1", "extra_headers": {"X-House": "1"}}
# A deployment with a timeout of its own is never direct.
THROUGH_GATEWAY = {"timeout": 600}


def deployment(upstream, name, model, **more):
    parameters = {"model": model, "api_key": "sk-provider", "api_base": upstream.url, **more}
    return {"model_name": name, "litellm_params": parameters}


def config(upstream):
    models = [deployment(upstream, name, model) for name, model in ALIASES.items()]
    for prefix, more in (("", {}), ("gateway/", THROUGH_GATEWAY)):
        models += [deployment(upstream, f"{prefix}{name}/*", f"{name}/*", **more) for name in (*PROVIDERS, *TRANSLATED)]
        for name, (model, asked, answered) in HOUSE_MODELS.items():
            rates = {"input_cost_per_token": asked, "output_cost_per_token": answered}
            models.append(deployment(upstream, prefix + name, model, **rates, **more))
        models.append(deployment(upstream, f"{prefix}own-rates", "openai/gpt-4o", **OWN_RATES, **more))
        models.append(deployment(upstream, f"{prefix}falls-back", "openai/gpt-4.1-nano", **more))
        models.append(deployment(upstream, f"{prefix}dated-azure", "azure/house", **DATED_AZURE, **more))
        models.append(deployment(upstream, f"{prefix}with-defaults", "openai/gpt-4o", **DEFAULTS, **more))
    models.append(deployment(upstream, "drops", "openai/gpt-4o", drop_params=True))
    models += [deployment(upstream, name, "openai/gpt-4.1-nano") for name in ("long-prompts", "falls-back-to-claude")]
    models.append(deployment(upstream, "retries", "openai/gpt-4.1-nano", num_retries=2))
    models.append(deployment(upstream, "unreachable", "openai/gpt-4o", api_base=f"http://127.0.0.1:{free_port()}"))
    hosted = deployment(upstream, "", "openai/gpt-4o-mini")["litellm_params"]
    models.append(deployment(upstream, "aisoc-nl", "ollama_chat/qwen2:1.5b", fallbacks=[hosted]))
    fallbacks = [
        {name: ["aisoc-summary"]} for name in ("aisoc-recon", "unreachable", "falls-back", "gateway/falls-back")
    ]
    return {
        "model_list": models,
        "router_settings": {
            "disable_cooldowns": True,
            "fallbacks": [*fallbacks, {"falls-back-to-claude": ["aisoc-report"]}],
            "context_window_fallbacks": [{"long-prompts": ["aisoc-summary"]}],
        },
        "litellm_settings": {
            "cost_discount_config": {"deepseek": 0.1},
            "cost_margin_config": {"mistral": {"percentage": 0.1, "fixed_amount": 0.00018}},
        },
    }


def bundled(new_server, upstream, settings=None, **variables):
    """A server, not yet started, with three roles pinned."""
    pins = {
        "AISOC_MODEL_PIN_COPILOT": "openai/gpt-4o-mini",
        "AISOC_MODEL_PIN_DETECTION": "anthropic/claude-haiku-4-5",
        "AISOC_MODEL_PIN_INVESTIGATION": "openrouter/anthropic/claude-sonnet-4.5",
        "AISOC_PROVIDER_URL_OPENROUTER": upstream.url,
        "AISOC_PROVIDER_URL_OPENAI": f"{upstream.url}/v1",
        "AISOC_PROVIDER_URL_ANTHROPIC": upstream.url,
    }
    server = new_server(LLM_GATEWAY_URL=None, HF_ENDPOINT=upstream.url, **pins | variables)
    server.data_dir.mkdir()
    (server.data_dir / "gateway.yaml").write_text(yaml.safe_dump(settings or config(upstream)))
    return server
