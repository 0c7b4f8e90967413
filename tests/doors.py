"""Every route and page, from the route tables, so that tests which walk them meet each new one."""

import importlib
import pkgutil

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from aisoc_cost.server import console
from aisoc_cost.server.api.app import Api


def routes(app):
    """Each with its query parameters, if the description lists it."""
    described = app.openapi()["paths"]
    for route in iter_route_contexts(app.routes):
        for method in route.methods if route.path != app.openapi_url else ():
            parameters = described.get(route.path, {}).get(method.lower(), {}).get("parameters", ())
            yield method, route.path, sorted(one["name"] for one in parameters if one["in"] == "query")


def pages():
    app = FastAPI(docs_url=None, redoc_url=None)
    for module in pkgutil.iter_modules(console.__path__, f"{console.__name__}."):
        if router := getattr(importlib.import_module(module.name), "router", None):
            app.include_router(router)
    return app


ROUTES = [*routes(Api()), *routes(pages())]
OPEN_TO_ALL = ("/", "/sign-in", "/sign-in/company", "/sign-in/callback", "/sign-out")
