"""What runs inside an agent: label its calls, read their replies, and send what they showed to the server."""

from aisoc_cost.sdk.clients import instrument
from aisoc_cost.sdk.refusal import BudgetExceeded
from aisoc_cost.sdk.remote import Budget
from aisoc_cost.sdk.tracker import CostTracker, current_cost_tracker

__all__ = ["Budget", "BudgetExceeded", "CostTracker", "current_cost_tracker", "instrument"]
