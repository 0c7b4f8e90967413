# Example Prometheus rules for the figures at /metrics. Scrape each tenant as a job of its own.
groups:
  - name: aisoc-cost
    rules:
      - alert: LlmBudgetTripped
        expr: max by (job) (aisoc_budget_state{state="deterministic_only"}) == 1
        labels: {severity: critical}
        annotations: {summary: Hosted calls are being refused at the hard cap.}
      - alert: LlmBudgetPastSoftCap
        expr: max by (job) (aisoc_budget_state{state="soft"}) == 1
        labels: {severity: warning}
        annotations: {summary: Spend has passed the soft cap.}
      - alert: LlmCallsUnpriced
        expr: max by (job, reason) (delta(aisoc_unpriced_calls{reason=~"no_published_price|model_unknown|no_usage"}[1h])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Calls are being made that no cap can see. The coverage panel has the fix.}
      - alert: LlmLedgerNotWritable
        expr: aisoc_ledger_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The ledger cannot be written, so calls are being refused."}
      - alert: LlmGatewayDown
        expr: aisoc_gateway_up == 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: The gateway is not answering.}
