"""The page that sets the providers' bills beside the ledger."""

from fastapi import APIRouter

router = APIRouter()
