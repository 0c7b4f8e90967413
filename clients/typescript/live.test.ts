import assert from "node:assert/strict";
import test from "node:test";
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Schemas = components["schemas"];

const { AISOC_URL, AISOC_KEY } = process.env;
assert.ok(AISOC_URL && AISOC_KEY, "Set AISOC_URL, and AISOC_KEY to the key of a tenant that has no calls.");
const api = createClient<paths>({ baseUrl: AISOC_URL, headers: { authorization: `Bearer ${AISOC_KEY}` } });

test("each state reaches a typed client with its count", async () => {
  const run_id = "run 7/調査";
  const shared = { run_id, started_at: new Date().toISOString(), input_tokens: 1200, output_tokens: 300 };
  const calls: Schemas["ReportedCall"][] = [
    { ...shared, call_id: "paid", model: "aisoc-summary", resolved_model: "openai/gpt-4o", reported_cost_usd: 0.42 },
    { ...shared, call_id: "direct", model: "gpt-4o-mini", provider: "openai" },
    { ...shared, call_id: "unknown", model: "aisoc-hunt" },
  ];
  const stored = await api.POST("/api/v1/calls", { body: { calls } });
  assert.deepEqual(stored.data, { stored: 3, rejected: 0, conflicts: [] });

  const sum: Schemas["Figures"] = {
    total_cost_usd: 0.42,
    measured_call_count: 1,
    estimated_cost_usd: 0.00036,
    estimated_call_count: 1,
    unpriced_call_count: 1,
    display: {
      amount: "$0.42",
      note: "measured over 1 call · ~$0.00036 list-price estimate over 1 call, not billed · 1 call not priced",
    },
  };
  const board = await api.GET("/api/v1/costs/dashboard", { params: { query: { window_days: 7 } } });
  const run = await api.GET("/api/v1/investigations/{run_id}", { params: { path: { run_id } } });
  for (const figures of [board.data?.headline, run.data]) {
    assert.deepEqual(figures, { ...figures, ...sum });
  }

  const unpriced = await api.GET("/api/v1/calls", { params: { query: { state: ["not_measured"] } } });
  const shown = unpriced.data?.items.map((call) => [call.call_id, call.reason, call.display.amount]);
  assert.deepEqual(shown, [["unknown", "model_unknown", "—"]]);

  assert.ok(board.data);
  // @ts-expect-error An average may be null, so it cannot be used as a number unchecked.
  const average: number = board.data.headline.avg_cost_per_run_usd;
  assert.equal(average, 0.42);

  const absent = await api.GET("/api/v1/calls/{call_id}", { params: { path: { call_id: "absent" } } });
  assert.equal(absent.response.status, 404);
  assert.equal(absent.error?.detail, "There is no such call.");
});
