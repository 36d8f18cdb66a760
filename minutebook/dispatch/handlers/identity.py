from minutebook.api import identity as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.store import owner_directory


@handles(api.GET_IDENTITY)
def get_identity(context: Context, _query: api.GetIdentity) -> api.Identity:
    caller = context.caller
    principal = owner_directory.principal(context.log, caller.tenant, caller.actor)
    token = context.backend.tokens.of(caller)
    return api.Identity(
        principal=principal,
        role=caller.role,
        credential=caller.credential,
        expires_at=token.expires_at if token else None,
        ends_collectors=bool(token and token.facts.fixed_expiry),
    )


@handles(api.LIST_PRINCIPALS)
def list_principals(context: Context, query: api.ListPrincipals) -> api.PrincipalPage:
    return owner_directory.principals(context.log, context.scope.tenant, query)


@handles(api.FIND_PERSON)
def find_person(context: Context, query: api.FindPerson) -> api.Person:
    access = context.scope.names
    if found := context.log.names.find(access, query.who, by_prefix=True):
        return api.Person(id=found)
    if access.others == "nothing":
        raise errors.PermissionDenied("Only admins and auditors can look up other people.")
    if access.others == "pseudonyms":
        raise errors.OwnerNotFound(
            "Nobody has this pseudonym. An analyst cannot look people up by name; "
            "'minutebook usage --by owner' lists the pseudonyms."
        )
    raise errors.OwnerNotFound


@handles(api.LIST_TOKENS)
async def list_tokens(context: Context, query: api.ListTokens) -> api.TokenPage:
    return await context.backend.tokens.page(context.scope.tenant, query)


@handles(api.CREATE_TOKEN)
async def create_token(context: Context, command: api.CreateToken) -> api.IssuedToken:
    return await context.backend.tokens.create(context.caller, command)


@handles(api.REVOKE_TOKEN)
async def revoke_token(context: Context, command: api.RevokeToken) -> api.Revoked:
    return await context.backend.tokens.revoke(context.caller, command)
