"""Remembered rates give the calculator's own figure, for every model in its table that a direct call can reach."""

import asyncio
import json
import random
import subprocess
from pathlib import Path

import msgspec
from harness import COMMAND

from aisoc_cost.cost.money import to_nano
from aisoc_cost.cost.usage import Usage
from aisoc_cost.routing.litellm.process import HOOKS
from aisoc_cost.routing.pricing import Calculator, Question
from aisoc_cost.routing.providers import PROVIDERS, Target

PROGRAM = """import json, sys, litellm, aisoc_cost_calculator
litellm.suppress_debug_info = True
litellm.cost_discount_config = {"anthropic": 0.07}
litellm.cost_margin_config = {"mistral": {"percentage": 0.1, "fixed_amount": 0.0002}, "groq": 0.13}
print(json.dumps({name: one.get("litellm_provider") for name, one in litellm.model_cost.items()
    if one.get("mode") in ("chat", "responses", "embedding")}), flush=True)
for asked in map(json.loads, sys.stdin):
    print(json.dumps([aisoc_cost_calculator.price(asked, counts) for counts in asked["usages"]]), flush=True)"""


def usage(draw, bits):
    size = draw.randrange(1 << bits - 1, 1 << bits)
    read = draw.choice([0, draw.randrange(size)])
    return Usage(size, draw.randrange(9_000), read, draw.choice([0, draw.randrange(size - read)]))


def test_remembered_rates_agree_with_the_calculator_to_the_nano_dollar(monkeypatch):
    monkeypatch.setattr("aisoc_cost.routing.pricing.time.time", lambda: 0)
    litellm = Path(subprocess.check_output([*COMMAND, "gateway", "install"], text=True).strip())
    variables = {"PYTHONPATH": str(HOOKS), "PYTHONDONTWRITEBYTECODE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    draw, posts, remembered = random.Random(20), [], []

    async def post(asked):
        posts.append(asked)
        print(msgspec.json.encode(asked).decode(), file=python.stdin, flush=True)
        return json.loads(python.stdout.readline())

    async def check(provider, name):
        facts = {"model": name, "provider": provider, "id": "", "own_rates": False, "base_model": None, "api_base": ""}
        # Rates step up at 128,000, 200,000 and 272,000 tokens, which have 17, 18 and 19 bits.
        target, calculator, bits = Target(provider, name, "", "", pricing=facts), Calculator(post), draw.randint(8, 20)
        for turn in range(5):
            question, earlier = Question(target, name, usage(draw, bits)), len(posts)
            figure = await calculator.price(question)
            if turn > 1:
                remembered.append(len(posts) == earlier)
                own = await Calculator(post).price(question)
                assert list(map(to_nano, figure)) == list(map(to_nano, own)), question

    async def check_all(table):
        for name, provider in table.items():
            if provider in PROVIDERS:
                await check(provider, name.removeprefix(f"{provider}/"))

    with subprocess.Popen([litellm.with_name("python"), "-c", PROGRAM], env=variables, **pipes) as python:
        asyncio.run(check_all(json.loads(python.stdout.readline())))
    assert len(remembered) > 1_500
    assert 0.8 < sum(remembered) / len(remembered) < 1
