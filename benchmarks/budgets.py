"""What budgets cost the proxy: 1,000 users with a key each, under three budgets and a rate limit, against none."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from postgres import Postgres

from aisoc_cost.ledger import keys, tenants
from benchmarks.proxy import WRK, Contender, ratio, start_upstream
from benchmarks.rig import MEASURED_CORE, cpu_seconds, product, show

USERS, TEAMS = 1_000, 10
NONE = "With no budget"
# Each call costs $0.00036. With the small allowance, the gate must read users' spend again every few thousand calls.
ALLOWANCES = {
    "With three budgets and --rpm, $100 a user": {"hard_usd": 100, "rpm": 10_000},
    "With three budgets and --rpm, $1 a user": {"hard_usd": 1, "rpm": 10_000},
    "With three budgets and --tpm, $100 a user": {"hard_usd": 100, "tpm": 10**7},
}


def contender(server, name, allowance=None):
    admin = server.tenant()
    with server.database.write() as db:
        tenant_id, scopes = tenants.named(db, admin.name).id, [keys.Scope.CALL]
        labels = ({"user": f"user-{n}", "tags": {"team": f"team-{n % TEAMS}"}} for n in range(USERS))
        callers = [SimpleNamespace(key=keys.create(db, tenant_id, scopes, **one)) for one in labels]
    if allowance:
        allowance_usd = allowance["hard_usd"]
        admin.write("/budget", {"hard_usd": allowance_usd * USERS, "window": "month"}, "PUT")
        admin.write("/budgets?each=user", allowance, "PUT")
        for team in range(TEAMS):
            caps = {"hard_usd": allowance_usd * USERS / TEAMS, "window_seconds": 7 * 86_400}
            admin.write(f"/budgets?tag=team=team-{team}", caps, "PUT")
    return admin, Contender(name, f"{server.url}/v1", server.process.pid, callers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "wrk.lua").write_text(WRK)
        gateway = start_upstream(stack, folder).url.replace("/v1", "/gateway")
        url = stack.enter_context(Postgres()).create_database() if options.postgres else None
        server = stack.enter_context(product(MEASURED_CORE, LLM_GATEWAY_URL=gateway, AISOC_DATABASE_URL=url))
        entrants = [contender(server, NONE), *(contender(server, *pair) for pair in ALLOWANCES.items())]
        for _, one in entrants:
            one.load(folder, 32, options.seconds)
        for _ in range(options.rounds):
            for _, one in entrants:
                answered, cpu = one.answered, cpu_seconds(one.pid)
                one.rates.append(one.load(folder, 32, options.seconds)[0])
                one.cpu.append((cpu_seconds(one.pid) - cpu) / (one.answered - answered))
        for admin, one in entrants:
            assert admin.read("/budget")["spend"]["measured_call_count"] >= one.answered
            show(one.name, f"{median(one.rates):,.0f}/s", f"{median(one.cpu) * 1e6:,.0f} µs of CPU a call")
        (_, plain), *capped = entrants
        for _, one in capped:
            share = ratio(one.rates, plain.rates)
            show(
                f"{one.name}, to none",
                f"{share:.2f}; by CPU {ratio(plain.cpu, one.cpu):.2f}",
                "0.8 or more",
                share >= 0.8,
            )


if __name__ == "__main__":
    main()
