"""The providers' bills beside the ledger."""

from fastapi import APIRouter

router = APIRouter(tags=["costs"])
