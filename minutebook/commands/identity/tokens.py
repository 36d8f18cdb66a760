"""Issues, renews and revokes API tokens. Each token is a stream, so all three are in the log.

The secret's hash is stored encrypted, so that access to the database is not enough to add a token.
"""

import hashlib
import hmac
import re
import secrets
import uuid
from asyncio import to_thread
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from minutebook.api import identity as m
from minutebook.commands.executor import Executor
from minutebook.commands.identity.token_uses import TokenUses
from minutebook.domain import errors, limits
from minutebook.domain.events import OIDC_CREDENTIAL, Caller, Change, Claim, Event
from minutebook.domain.identity.events import (
    TokenCreated,
    TokenDetails,
    TokenRenewed,
    TokenRevoked,
    enrolled_by,
    tokens_of,
)
from minutebook.store import owner_directory
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, ScopeEmpty, StreamAt
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

PREFIX = "mb_"
_TOKEN = re.compile(PREFIX + "([0-9a-f]{32})_[0-9a-f]{64}")
_RENEWALS_IN_A_LIFETIME = 10
"""A token is renewed this early, so that a laptop can be off for nine tenths of its lifetime."""


class Token(NamedTuple):
    created: Event
    facts: TokenCreated
    details: TokenDetails
    last: Event

    @property
    def id(self) -> str:
        return self.created.stream_id

    @property
    def revoked(self) -> bool:
        """An event that this release does not know also ends the token."""
        return not isinstance(self.last.facts, TokenCreated | TokenRenewed)

    @property
    def expires_at(self) -> datetime | None:
        facts = self.last.facts
        return facts.expires_at if isinstance(facts, TokenRenewed) else self.facts.expires_at

    @property
    def caller(self) -> Caller:
        event = self.created
        return Caller(
            event.tenant, event.owner, event.owner, role=self.facts.role, credential=self.id
        )

    @property
    def needs_issuer(self) -> bool:
        """Whether only its person's OIDC sign-in can renew it."""
        return self.facts.enrolled_with == OIDC_CREDENTIAL

    def is_valid(self, now: datetime) -> bool:
        return not self.revoked and (self.expires_at is None or now < self.expires_at)

    def renewal(self, now: datetime) -> TokenRenewed | None:
        """The event that extends the token, if one is due."""
        is_renewable = self.facts.role == "collector" and not self.facts.fixed_expiry
        if not (is_renewable and self.is_valid(now) and self.expires_at):
            return None
        lifetime = _lifetime(self.facts.enrolled_with)
        is_due = now + lifetime - self.expires_at >= lifetime / _RENEWALS_IN_A_LIFETIME
        return TokenRenewed(expires_at=now + lifetime) if is_due else None


class Tokens:
    def __init__(self, log: Log, executor: Executor) -> None:
        self.uses = TokenUses(log)
        self._log = log
        self._executor = executor

    async def create(self, caller: Caller, command: m.CreateToken) -> m.IssuedToken:
        facts = TokenCreated(
            role=command.role, expires_at=_expiry(command), fixed_expiry=bool(command.expires_at)
        )
        holder = await to_thread(
            owner_directory.caller_for, self._log, caller.tenant, command.issuer, command.subject
        )
        caller = replace(caller, owner=holder.owner)
        return await self._issue(caller, facts, TokenDetails(name=command.name))

    async def enrol(self, caller: Caller, host: str) -> m.IssuedToken:
        """Issues the caller a collector's token for one host."""
        if caller.role == "collector" and caller.credential != OIDC_CREDENTIAL:
            raise errors.PermissionDenied("This is a collector's token already; use it as it is.")
        used = await to_thread(self._load, caller.credential)
        fixed = used.expires_at if used and used.facts.fixed_expiry else None
        facts = TokenCreated(
            role="collector",
            expires_at=fixed or datetime.now(UTC) + _lifetime(caller.credential),
            fixed_expiry=bool(fixed),
            enrolled_with=caller.credential,
        )
        return await self._issue(caller, facts, TokenDetails(host=host))

    async def renew(self, caller: Caller) -> Token | None:
        """Extends the caller's token if that is due and needs no issuer, and returns the token.

        The secret stays the same, so there is no reply that the collector must not lose. Returns
        None if the caller has no API token.
        """
        return await self._renew(caller, caller.credential, lambda it: not it.needs_issuer)

    async def renew_with_sign_in(self, caller: Caller, token_id: str) -> m.ApiToken:
        """Extends a token that the caller enrolled. Their issuer has just vouched for them."""
        if caller.credential != OIDC_CREDENTIAL:
            raise errors.PermissionDenied("Only an OIDC sign-in can renew a token in this way.")

        def is_own(token: Token) -> bool:
            return token.needs_issuer and token.created.owner == caller.actor

        token = await self._renew(caller, token_id, is_own)
        if not (token and is_own(token) and token.is_valid(datetime.now(UTC))):
            raise errors.TokenNotFound
        return await to_thread(self._row, token)

    def of(self, caller: Caller) -> Token | None:
        """The API token that the caller used, if they used one."""
        return self._load(caller.credential)

    async def _renew(
        self, caller: Caller, token_id: str, may_renew: Callable[[Token], bool]
    ) -> Token | None:
        token: Token | None = None

        def decide() -> UnitOfWork:
            nonlocal token
            pending, token = UnitOfWork(caller), self._load(token_id)
            if token and may_renew(token) and (renewal := token.renewal(datetime.now(UTC))):
                pending.note(renewal, token.id, token.last.version + 1)
            return pending

        renewed = await self._executor.commit_with_retry(decide)
        return token._replace(last=renewed[0]) if token and renewed else token

    async def revoke(self, caller: Caller, command: m.RevokeToken) -> m.Revoked:
        """Revokes a token, and in the same commit the collectors' tokens that it enrolled."""

        def decide() -> UnitOfWork:
            token = self._load(command.id)
            if token is None or not (token.created.tenant == caller.tenant or caller.is_operator):
                raise errors.TokenNotFound
            tenant, owner = token.created.tenant, token.created.owner
            pending = UnitOfWork(replace(caller, tenant=tenant, owner=owner))
            enrolled = self._log.claims.holders_in(enrolled_by(token.id))
            ending = [it for it in (token, *map(self._load, enrolled)) if it and not it.revoked]
            for each in ending:
                pending.note(TokenRevoked(), each.id, each.last.version + 1)
            pending.conditions.releases = [(None, it.id) for it in ending]
            pending.conditions.guards.append(ScopeEmpty(enrolled_by(token.id), frozenset(enrolled)))
            return pending

        await self._executor.commit_with_retry(decide)
        return m.Revoked()

    async def page(self, tenant: str, query: m.ListTokens) -> m.TokenPage:
        size, claims = query.page_size, self._log.claims
        ids = await to_thread(claims.holders_in, tokens_of(tenant), size + 1, query.page_token)
        used = await self.uses.last_used(ids[:size])

        def rows() -> list[m.ApiToken]:
            return [self._row(it, used.get(it.id)) for it in map(self._load, ids[:size]) if it]

        more = ids[size - 1] if ids[size:] else ""
        return m.TokenPage(tokens=await to_thread(rows), next_page_token=more)

    def presented(self, secret: str) -> Token | None:
        """Look up a token by its secret. Revoked and expired tokens are returned too."""
        shaped = _TOKEN.fullmatch(secret)
        token = self._load(str(uuid.UUID(shaped[1]))) if shaped else None
        if token and hmac.compare_digest(token.details.secret_sha256, _hashed(secret)):
            return token
        if shaped and not token and self._is_erased(str(uuid.UUID(shaped[1]))):
            # `erased=True` tells a client to drop what it has spooled under this token.
            raise errors.Unauthenticated("The token's holder has been erased.", erased=True)
        return None

    async def _issue(
        self, caller: Caller, facts: TokenCreated, details: TokenDetails
    ) -> m.IssuedToken:
        key = Key.generate()
        secret = f"{PREFIX}{uuid.UUID(key.id).hex}_{secrets.token_hex(32)}"
        details = details.changed({"secret_sha256": _hashed(secret)})

        def decide() -> UnitOfWork:
            pending, scopes = UnitOfWork(caller), [tokens_of(caller.tenant)]
            if facts.enrolled_with:
                scopes += self._enrolment(caller, pending)
            claims = tuple(Claim(scope, key.id) for scope in scopes)
            pending.start(key, self._log.keys.master, Change(facts, details, claims=claims))
            return pending

        [created] = await self._executor.commit_with_retry(decide)
        row = await to_thread(self._row, Token(created, facts, details, created))
        return m.IssuedToken(token=row, secret=secret)

    def _enrolment(self, caller: Caller, pending: UnitOfWork) -> list[str]:
        """Checks that the caller may enrol another token, and returns the scopes that list it.

        A gateway accepts a token for a second after its revocation or its holder's erasure. The
        guards keep that token from enrolling another, which would outlive it.
        """
        now, scopes = datetime.now(UTC), [enrolled_by(caller.owner)]
        if self._log.keys.destroyed([caller.owner, caller.credential]):
            raise errors.Unauthenticated("The token's holder has been erased.", erased=True)
        pending.conditions.guards.append(KeyAlive(caller.owner))
        if used := self._load(caller.credential):
            if used.revoked:
                raise errors.Unauthenticated("The token was revoked; ask an admin for another.")
            pending.conditions.guards.append(StreamAt(used.id, used.last.version))
            scopes.append(enrolled_by(used.id))
        if len(ids := self._log.claims.holders_in(scopes[0])) >= limits.PERSON_COLLECTORS.value:
            valid = [it for it in map(self._load, ids) if it and it.is_valid(now)]
            limits.PERSON_COLLECTORS.check(len(valid) + 1)
        return scopes

    def _is_erased(self, token_id: str) -> bool:
        first = self._log.page(token_id, 0, 1, [TokenCreated.type])
        return bool(first) and self._log.keys.get(token_id) is None

    def _load(self, token_id: str) -> Token | None:
        events = self._log.page(token_id, 0, 2)
        if not (events and isinstance(facts := events[0].facts, TokenCreated)):
            return None
        if not isinstance(details := self._log.open(events[0]), TokenDetails):
            return None
        last = next(self._log.backwards(token_id, 2**62, ())) if events[1:] else events[0]
        return Token(events[0], facts, details, last)

    def _row(self, token: Token, last_used_at: datetime | None = None) -> m.ApiToken:
        return m.ApiToken(
            id=token.id,
            principal=owner_directory.principal(
                self._log, token.created.tenant, token.created.owner
            ),
            role=token.facts.role,
            name=token.details.name,
            created_at=token.created.recorded_at,
            expires_at=token.expires_at,
            last_used_at=last_used_at,
            host=token.details.host,
        )


def _expiry(command: m.CreateToken) -> datetime | None:
    now = datetime.now(UTC)
    if command.expires_at and command.never_expires:
        raise errors.InvalidArgument(
            "Give expires_at or never_expires, not both.", field="expires_at"
        )
    if command.expires_at and command.expires_at <= now:
        raise errors.InvalidArgument(
            "expires_at is in the past; give a future time.", field="expires_at"
        )
    if command.never_expires:
        return None
    return command.expires_at or now + _lifetime()


def _lifetime(enrolled_with: str | None = None) -> timedelta:
    limit = limits.OIDC_COLLECTOR_DAYS if enrolled_with == OIDC_CREDENTIAL else limits.TOKEN_DAYS
    return timedelta(days=limit.value)


def _hashed(secret: str) -> str:
    """The secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
