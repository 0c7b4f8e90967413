"""The state of one running server, put together once and handed to each door."""

import asyncio
from dataclasses import dataclass

from aisoc_cost.admin.sessions import Sessions
from aisoc_cost.budgets.admission import Admission
from aisoc_cost.budgets.breaker import Breaker
from aisoc_cost.cost.models import SelfHosted
from aisoc_cost.cost.period import PeriodRequest
from aisoc_cost.dialects.reader import ReplyReader
from aisoc_cost.ingest.receiver import Receiver
from aisoc_cost.ledger.database import Database
from aisoc_cost.ledger.principal import Principal
from aisoc_cost.ledger.write.filing import Filer
from aisoc_cost.ledger.write.writer import Writer
from aisoc_cost.reports import dashboard
from aisoc_cost.routing.litellm.gateway import Gateway
from aisoc_cost.routing.providers import Target
from aisoc_cost.routing.routes import Routes
from aisoc_cost.server.bodies import MIB, Bodies
from aisoc_cost.server.keyring import Keyring
from aisoc_cost.settings import Settings


@dataclass
class AppState:
    settings: Settings
    database: Database
    gateway: Gateway
    pins: dict[str, Target]
    demo: bool = False
    has_samples: bool = False
    """The demo has loaded its sample calls."""
    draining: bool = False

    def __post_init__(self) -> None:
        self.operator = Principal.operator(self.database, "the server")
        self.filer = Filer(SelfHosted(self.settings.self_hosted_models))
        breaker = Breaker(self.settings.budget_wait_seconds)
        self.writer = Writer(self.database, self.filer, breaker)
        self.admission = Admission(self.writer, breaker, self.filer.self_hosted)
        self.bodies = Bodies(self.settings.body_memory_mib * MIB)
        self.routes = Routes(self.gateway, self.pins)
        self.late_prices: set[asyncio.Task[None]] = set()
        """Direct calls that have been answered, and still wait for the gateway's calculator."""
        self.streams: dict[str, tuple[int, ReplyReader]] = {}
        """The tenant and the reader of each stream in progress, by its call's id."""
        self.receiver = Receiver(self.database, self.writer)
        self.sessions = Sessions(self.database)
        self.keyring = Keyring(self.database, self.sessions, self.filer.books)

    def dashboard(self, who: Principal, asked: PeriodRequest, limit: int) -> dashboard.Dashboard:
        return dashboard.of(who, asked, self.filer.books, self.settings.byok_reference_model, limit)
