"""Importing what AiSOC and LiteLLM recorded before this ledger did."""
