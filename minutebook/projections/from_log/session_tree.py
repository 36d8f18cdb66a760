"""The session tree query: a session's root ancestor, with its forks, subagents and successors."""

from minutebook.api.debugging import SessionTree, TreeNode
from minutebook.api.sessions import SessionRow
from minutebook.domain import limits
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView
from minutebook.projections.from_log.sessions import many_rows
from minutebook.projections.inventory.projection import CHILD_BY_KEY, NEVER, PARENT_BY_KEY
from minutebook.projections.inventory.query import existing, held_sessions
from minutebook.projections.inventory.relatives import relatives
from minutebook.projections.query_support.owner_filter import Condition
from minutebook.projections.usage.session_spend import SessionSpend
from minutebook.store.database import Transaction
from minutebook.store.log.event_log import Log

_CHILDREN = f"""
    SELECT state, deletion, created FROM sessions WHERE parent_id = ? AND {{visible}}
    UNION ALL
    SELECT state, deletion, created FROM sessions WHERE {CHILD_BY_KEY} AND {{visible}}
    ORDER BY created LIMIT ?
"""
_PARENT = f"""
    SELECT state, deletion FROM sessions WHERE id = (
        SELECT coalesce(
            child.parent_id, {PARENT_BY_KEY.format(key="child.parent_key", created="child.created")}
        )
        FROM sessions AS child WHERE child.id = ?
    ) AND {{visible}}
"""


def tree(model: ModelView, log: Log, session: Session, spend: SessionSpend) -> SessionTree:
    """Walk the tree depth first, oldest child first, from the highest ancestor that is visible."""
    most = limits.TREE_SESSIONS.value
    found: dict[str, tuple[int, Session]] = {}
    with model.read() as tx:
        visible, values = existing(None, held_sessions(tx, log, model.scope))
        children = _CHILDREN.format(visible=visible)
        waiting = [(0, _root(tx, log, session, (visible, values)))]
        while waiting and len(found) < most:
            depth, each = waiting.pop()
            if each.id not in found:  # Parent keys can form a cycle.
                found[each.id] = depth, each
                rows = tx.execute(children, [each.id, *values, each.id, each.id, *values, most])
                waiting += [(depth + 1, _session(log, *row[:2])) for row in rows.fetchall()[::-1]]
    sessions = [each for _, each in found.values()]
    joined, spent = relatives(model, log, sessions), spend.fields(sessions)
    nodes = [
        TreeNode(
            depth=found[row.id][0],
            session=_brief(row).changed(joined.get(row.id, {}) | spent.get(row.id, {})),
        )
        for row in many_rows(log, sessions)
    ]
    return SessionTree(nodes=nodes, more=any(each.id not in found for _, each in waiting))


def _root(tx: Transaction, log: Log, session: Session, visible: Condition) -> Session:
    seen, sql = {session.id}, _PARENT.format(visible=visible[0])
    while len(seen) <= limits.TREE_SESSIONS.value // 2:
        rows = tx.execute(sql, [session.id, *visible[1]]).fetchall()
        if not rows or (parent := _session(log, *rows[0])).id in seen:
            break
        seen.add((session := parent).id)
    return session


def _session(log: Log, state: str, deletion: int) -> Session:
    """Parse a row's state. A deleted session is loaded from the log, as its row is out of date."""
    session = Session.model_validate_json(state)
    return session if deletion == NEVER else log.load(session.id) or session


def _brief(row: SessionRow) -> SessionRow:
    """Drop the large fields, which could make a big tree too large for one reply."""
    return row.changed({"meta": "", "labels": {}, "plan": [], "actions": []})
