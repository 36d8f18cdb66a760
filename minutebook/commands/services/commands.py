import secrets
from asyncio import to_thread
from collections.abc import Callable, Iterable

from minutebook.commands.executor import Decision, Done, Executor, append_with_claims
from minutebook.commands.services.context_sizes import ContextSizes
from minutebook.commands.sessions import internal_sessions
from minutebook.commands.sessions.commands import SessionCommands, unless_erased
from minutebook.domain import errors
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Caller, Change, Claim, Facts
from minutebook.domain.privacy.erasure import holds_on
from minutebook.domain.runs.choices import Choices, listed, offered_for
from minutebook.domain.services import commands as c
from minutebook.domain.services import events as s
from minutebook.domain.services import rules
from minutebook.domain.services.state import Service
from minutebook.domain.session.briefing import SessionBriefed, needed_by
from minutebook.domain.session.commands import Command, DeleteSession
from minutebook.domain.session.events import SessionCreated
from minutebook.domain.session.state import Session
from minutebook.store import owner_directory
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import service_contexts
from minutebook.store.lookups.minimum_retention import guards_for_delete

SECRET_PREFIX = "mbw_"

Rule = Callable[[Service, UnitOfWork], Iterable[Change]]
"""A rule that returns the service's events, and adds other streams' events to the commit."""


class ServiceCommands:
    def __init__(self, log: Log, executor: Executor, sizes: ContextSizes) -> None:
        self._log = log
        self._executor = executor
        self._sizes = sizes
        self._sessions = SessionCommands(log, executor)

    async def create(self, caller: Caller, command: c.CreateService) -> Done[Service]:
        key = Key.generate()

        def decide(_fresh: bool) -> Decision:
            pending = UnitOfWork(caller)
            created = self._defined(caller, command, None, pending)
            pending.start(key, self._log.keys.master, created)
            pending.conditions.guards.append(KeyAlive(caller.owner))
            pending.exchange_claims(
                key.id, set(), rules.claims_for(Service.begun(pending.drafts[-1].event))
            )
            return Decision(pending)

        return await self._sizes.during(
            caller, lambda: self._executor.run(caller, key.id, decide, command)
        )

    async def update(self, caller: Caller, command: c.UpdateService) -> Done[Service]:
        return await self.change(
            caller, command, lambda it, pending: self._revised(caller, command, it, pending)
        )

    async def refresh(self, caller: Caller, command: c.RefreshService) -> Done[Service]:
        def rule(service: Service, pending: UnitOfWork) -> Iterable[Change]:
            if (pin := service.terms.context) is None:
                raise errors.InvalidArgument("The service has no context to refresh.")
            again = c.ContextChoice(
                **pin.model_dump(include={"session_id", "kind", "first", "follow"})
            )
            return self._revised(caller, c.ServiceDefinition(context=again), service, pending)

        return await self.change(caller, command, rule)

    async def rotate(self, caller: Caller, command: c.RotateSecret) -> tuple[Done[Service], str]:
        """Replace or remove the webhook secret. Only its digest is stored, so it is shown once."""
        secret = "" if command.close else SECRET_PREFIX + secrets.token_hex(32)

        def rule(service: Service, _pending: UnitOfWork) -> Iterable[Change]:
            digest = self._key(service).digest("secret", secret) if secret else None
            return [Change(s.SecretRotated(digest=digest))] if digest != service.secret else []

        return await self.change(caller, command, rule), secret

    async def delete(self, caller: Caller, command: c.ServiceChange) -> Done[Service]:
        """Delete a service. Its key is kept while a hold, retention or a session of it needs it."""

        def rule(service: Service, pending: UnitOfWork) -> Iterable[Change]:
            ending: list[Facts] = [] if service.deleted else [s.ServiceDeleted()]
            keeping = [needed_by(service.id), holds_on(service.id), holds_on(service.owner)]
            expired = guards_for_delete(self._log, service.tenant, service.id)
            if expired and not (service.key_destroyed or self._log.is_held(keeping)):
                ending.append(OtherKeyDestroyed())
                pending.conditions.guards += [*map(ScopeEmpty, keeping), *expired]
                pending.conditions.destroys = [service.id]
            return map(Change, ending)

        done = await self.change(caller, command, rule, deleted=True)
        if done.events and done.state.key_destroyed:
            self._log.keys.forget(done.state.id)
            await to_thread(self._log.database.empty_wal)
        return done

    async def finish_deletes(self) -> None:
        for service_id in await to_thread(self._log.claims.holders_in, rules.DELETED):
            if found := await to_thread(self._log.aggregate, service_id, fresh=False):
                caller = Caller(found.tenant, found.owner, found.owner)
                await self.delete(caller, c.ServiceChange(service_id=service_id))

    def id_of_name(self, caller: Caller, name: str) -> str | None:
        claim = Claim(caller.owner, self._log.key(caller.owner).digest("service", name.strip()))
        return self._log.claims.holders([claim]).get(claim)

    async def change(
        self,
        caller: Caller,
        command: c.ServiceCommand | c.ServiceChange,
        rule: Rule,
        *,
        deleted: bool = False,
    ) -> Done[Service]:
        def decide(_fresh: bool) -> Decision:
            before = self._log.owned(Service, caller.scope, command.service_id, deleted=deleted)
            if not before.deleted:
                before.check_version(command.expected_version)
            pending = UnitOfWork(caller)
            if changes := list(rule(before, pending)):
                append_with_claims(pending, self._key(before), before, changes, rules.claims_for)
            return Decision(pending, [before])

        keyed = command if isinstance(command, Command) else None
        done: Done[Service] = await self._sizes.during(
            caller, lambda: self._executor.run(caller, command.service_id, decide, keyed)
        )
        if replaced := await to_thread(self._replaced_summary, done):
            await self._sessions.delete(caller, DeleteSession(session_id=replaced))
        return done

    def _replaced_summary(self, done: Done[Service]) -> str | None:
        """The id of the summary session that this command made obsolete, if any."""
        if not done.events:
            return None
        before, after = self._log.as_of(done.state, done.events[0].version - 1), done.state
        pin = None if before.deleted else before.terms.context
        if pin and (after.deleted or pin != after.terms.context):
            return pin.summary_session_id
        return None

    def _revised(
        self, caller: Caller, given: c.ServiceDefinition, before: Service, pending: UnitOfWork
    ) -> list[Change]:
        change = self._defined(caller, given, before, pending)
        same = isinstance(change.facts, s.Defined) and change.facts.terms == before.terms
        return [] if same and change.content == self._details(before) else [change]

    def _defined(
        self,
        caller: Caller,
        given: c.ServiceDefinition,
        before: Service | None,
        pending: UnitOfWork,
    ) -> Change:
        details = rules.details_of(given, self._details(before) if before else s.ServiceDetails())
        if self.id_of_name(caller, details.name) not in (None, before and before.id):
            raise errors.ServiceExists
        for principal_id in given.callers.names if given.callers else ():
            owner_directory.principal(self._log, caller.tenant, principal_id)
        prototype = self._prototype(caller, given.context)
        usual = s.ServiceTerms(choices=rules.inherited(prototype) if prototype else Choices())
        terms = rules.terms_of(given, before.terms if before else usual)
        if given.choices or given.mcp_servers or not before:
            terms = terms.changed({"choices": self._offered(caller, terms)})
        if context := given.context:
            pin = prototype and self._pinned(context, prototype, terms.choices, pending)
            terms = terms.changed({"context": pin})
        name = self._log.key(caller.owner).digest("service", details.name)
        return Change(
            (s.ServiceUpdated if before else s.ServiceCreated)(name=name, terms=terms), details
        )

    def _prototype(self, caller: Caller, given: c.ContextChoice | None) -> Session | None:
        if given and not given.session_id and given != c.ContextChoice():
            raise errors.InvalidArgument("context: session_id is required.", field="context")
        if not (given and given.session_id):
            return None
        return unless_erased(self._log.session(caller.scope, given.session_id))

    def _pinned(
        self, given: c.ContextChoice, prototype: Session, choices: Choices, pending: UnitOfWork
    ) -> s.Pin:
        pin = rules.pin_of(given, prototype.version)
        pending.conditions.guards.append(KeyAlive(prototype.id))
        if pin.kind != "summary":
            passage = service_contexts.passage(self._log, pin)
            chars = self._sizes.checked_size(passage)
            return pin.changed({"version": passage.version, "chars": chars})
        session_id = internal_sessions.ask(
            self._log,
            pending,
            SessionCreated(kind="subagent"),
            SessionBriefed(purpose="summary", passage=rules.passage_of(pin)),
            internal_sessions.unattended(internal_sessions.agent_of(choices)),
            rules.SUMMARISE,
        )
        return pin.changed({"summary_session_id": session_id})

    def _offered(self, caller: Caller, terms: s.ServiceTerms) -> Choices:
        offers = self._log.runners.harnesses(caller.tenant)
        choices = offered_for(terms.choices, offers)
        named = [offer for offer in offers if offer.name == choices.harness]
        servers = sorted({name for offer in named for name in offer.mcp_servers})
        if named and (missing := {*terms.mcp_servers} - {*servers}):
            about = {"what": "MCP server", "name": min(missing), "offered": listed(servers)}
            raise errors.Unsupported(None, harness=choices.harness, **about)
        return choices

    def _details(self, service: Service) -> s.ServiceDetails:
        ref = (service.id, service.revision)
        if not isinstance(details := self._log.contents([ref]).get(ref), s.ServiceDetails):
            raise errors.ServiceNotFound
        return details

    def _key(self, service: Service) -> Key:
        if (key := self._log.keys.get(service.id)) is None:
            raise errors.ServiceNotFound
        return key
