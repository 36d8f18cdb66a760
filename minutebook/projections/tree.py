"""A session's family: the forks, successors, subagents and other children of its first ancestor."""

from minutebook.domain import limits
from minutebook.domain.session.state import Session
from minutebook.projections.inventory import with_relatives
from minutebook.projections.projection import Reader
from minutebook.projections.rows import many_rows
from minutebook.store.database import Transaction
from minutebook.store.log import Log
from minutebook.wire.debugging import SessionTree, TreeNode
from minutebook.wire.models import SessionRow

_CHILDREN = """
    SELECT created, state FROM sessions WHERE parent_id = ?
    UNION ALL
    SELECT created, state FROM sessions WHERE parent_key = ? AND parent_id IS NULL
    ORDER BY created LIMIT ?
"""
_PARENT = (
    "SELECT state FROM sessions WHERE id = ? UNION ALL SELECT state FROM sessions WHERE key = ?"
)


def tree(model: Reader, log: Log, session: Session) -> SessionTree:
    """Depth first, oldest child first. It begins below an ancestor that is deleted."""
    most = limits.TREE_SESSIONS.value
    found: dict[str, tuple[int, Session]] = {}
    with model.read() as tx:
        waiting = [(0, _root(tx, session))]
        while waiting and len(found) < most:
            depth, each = waiting.pop()
            if each.id not in found:  # Keys can be made to name each other.
                found[each.id] = depth, each
                rows = tx.execute(_CHILDREN, [each.id, each.origin.key, most]).fetchall()
                waiting += [(depth + 1, Session.model_validate_json(it)) for _, it in rows[::-1]]
    nodes = [
        TreeNode(depth=found[row.id][0], session=with_relatives(model, log, _brief(row)))
        for row in many_rows(log, [each for _, each in found.values()])
    ]
    return SessionTree(nodes=nodes, more=any(each.id not in found for _, each in waiting))


def _root(tx: Transaction, session: Session) -> Session:
    seen = {session.id}
    while len(seen) <= limits.TREE_SESSIONS.value // 2:
        origin = session.origin
        named = [origin.parent_id, None if origin.parent_id else origin.parent_key]
        rows = tx.execute(_PARENT, named).fetchall()
        if not rows or (parent := Session.model_validate_json(rows[0][0])).id in seen:
            break
        seen.add((session := parent).id)
    return session


def _brief(row: SessionRow) -> SessionRow:
    """Without what could make a large family too large for one answer."""
    return row.changed({"meta": "", "labels": {}, "plan": [], "actions": []})
