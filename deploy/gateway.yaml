# The gateway of compose.yaml: a plain LiteLLM config. Edit the models, and keep the settings below them.
model_list:
  - model_name: aisoc-triage
    litellm_params: &hosted {model: openai/gpt-4o-mini, api_key: os.environ/OPENAI_API_KEY}
  - {model_name: aisoc-recon, litellm_params: *hosted}
  - {model_name: aisoc-investigation, litellm_params: *hosted}
  - {model_name: aisoc-copilot, litellm_params: *hosted}
  - {model_name: aisoc-summary, litellm_params: *hosted}
  - {model_name: aisoc-report, litellm_params: *hosted}
  - {model_name: aisoc-nl, litellm_params: *hosted}
  - {model_name: aisoc-hunt, litellm_params: *hosted}
  - {model_name: aisoc-detection, litellm_params: *hosted}

# A timeout or a broken reply may have been billed, so only refusals are tried again.
router_settings:
  num_retries: 0
  retry_policy: {RateLimitErrorRetries: 2, ServiceUnavailableErrorRetries: 2}

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY

litellm_settings:
  telemetry: false
  turn_off_message_logging: true
  callbacks: [aisoc_cost_hook.hook, aisoc_cost_ledger]

callback_settings:
  aisoc_cost_ledger:
    callback_type: generic_api
    endpoint: http://front:8400/api/v1/ingest/litellm
    headers: {Authorization: os.environ/AISOC_CALLBACK_AUTHORIZATION}
    max_retries: 6
    retry_delay: 1
