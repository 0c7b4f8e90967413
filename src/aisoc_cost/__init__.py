"""What LLM calls cost: measured, estimated or not measured, and never a false figure."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aisoc_cost.sdk import BudgetExceeded, CostTracker, current_cost_tracker, instrument
else:
    # Every command runs this file, so the SDK loads only once one of its names is asked for.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module("aisoc_cost.sdk"), name)
        return globals()[name]


__all__ = ["BudgetExceeded", "CostTracker", "current_cost_tracker", "instrument"]
