from fastapi import FastAPI

from aisoc_cost.web.parts import Parts


def create(parts: Parts) -> FastAPI:
    return FastAPI()
