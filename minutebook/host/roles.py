"""The PostgreSQL role that the services run under."""

from importlib.resources import files

from minutebook.domain.errors import Misconfigured
from minutebook.projections.model_schema import give, schema_prefix
from minutebook.store.database import Database
from minutebook.store.postgres import Postgres, quoted


def can_alter_log(database: Database, role: str) -> bool:
    """An owner can, whatever it is granted, since it can drop the triggers."""
    sql = """
        SELECT pg_has_role(role, relowner, 'MEMBER') OR pg_has_role(role, nspowner, 'MEMBER')
            OR has_table_privilege(role, pg_class.oid, 'UPDATE, DELETE, TRUNCATE')
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace, CAST(? AS name) AS role
        WHERE nspname = 'minutebook' AND relname = 'events'
    """
    return bool(database.rows(sql, [role])[0][0])


def grant(log: Database, views: Database, origin: str, role: str) -> None:
    """Let an existing role append to the log, and build and replace read models."""
    if not (isinstance(log, Postgres) and isinstance(views, Postgres)):
        raise Misconfigured("--grant is for PostgreSQL; set database_url.")
    for database in (log, views):
        if not database.rows("SELECT 1 FROM pg_roles WHERE rolname::text = ?", [role]):
            raise Misconfigured(
                f"The server of {database.setting} has no role {quoted(role)}. "
                f"Create it first: CREATE ROLE {quoted(role)} LOGIN PASSWORD '...'"
            )
    if can_alter_log(log, role):
        raise Misconfigured(
            f"{quoted(role)} is a superuser, owns the log or may change its rows; name another."
        )
    # PostgreSQL only warns of a grant that the grantor may not make.
    [(me,)] = log.rows("SELECT current_user::text")
    if not can_alter_log(log, me):
        raise Misconfigured("--grant needs database_url to name the role that owns the log.")
    script = (files("minutebook.store") / "migrations" / "postgres_grants.sql").read_text("utf-8")
    with log.write() as tx:
        tx.script(script.format(role=quoted(role)))
    with views.write() as tx:
        [(name,)] = tx.execute("SELECT current_database()::text")
        tx.script(f"GRANT CREATE ON DATABASE {quoted(name)} TO {quoted(role)}")
        sql = "SELECT nspname::text FROM pg_namespace WHERE starts_with(nspname, ?)"
        for (schema,) in tx.execute(sql, [schema_prefix(origin)]).fetchall():
            give(tx, schema, role)
