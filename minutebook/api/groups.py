"""Methods that put people into groups, and that say who was in which group when."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from minutebook.api.access import ADMINISTER_OWNER, READ_FACTS
from minutebook.api.base import RowsPage
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.identity.groups import GroupName
from minutebook.domain.values import Instant, Model, Name


class AddToGroup(Model):
    group: GroupName
    owner: Annotated[Name, Field(min_length=1)]
    """The person's id, name or e-mail address."""
    since: Instant | None = None
    """When the change takes effect, which is now by default. It may be past or future."""
    until: Instant | None = None
    """When the change ends. By default it lasts."""


class RemoveFromGroup(AddToGroup):
    pass


class GroupMembership(Model):
    """A period for which a person is in a group: since is included and until is not."""

    group: str
    owner: str
    owner_name: OwnerName = None
    since: datetime
    until: datetime | None = None


class GroupChange(Model):
    recorded: bool = False
    """Whether an event was recorded. It is false if the memberships were like this already."""
    memberships: list[GroupMembership] = []
    """All of the person's past, present and future memberships, in every group."""


class ListGroups(Model):
    owner: Name = ""
    """One person. The default is the whole tenant, if the caller's role allows that."""
    at: Instant | None = None
    """The time at which to find the members, which is now by default."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class Group(Model):
    name: str
    members: int = 0
    """The number of members at the time that was asked about, apart from erased people."""


class GroupPage(Model):
    groups: list[Group] = []
    next_page_token: str = ""


class ListMemberships(ListGroups):
    group: Name = ""
    history: bool = False
    """Whether to list the memberships of all times. They include those of erased people, who have
    no name, since those people's usage still counts in their groups.
    """


class MembershipPage(Model):
    memberships: list[GroupMembership] = []
    next_page_token: str = ""


GROUPS = ApiService("GroupService", "groups.proto", "Keeps the dated memberships of groups.")

ADD_TO_GROUP = GROUPS.method(
    AddToGroup,
    GroupChange,
    POST("/groups/add"),
    doc="Makes a person a member of a group from a given time. The group need not exist yet, and "
    "the person stays in their other groups.",
    access=ADMINISTER_OWNER,
    target=None,
    audits_reply=False,
)

REMOVE_FROM_GROUP = GROUPS.method(
    RemoveFromGroup,
    GroupChange,
    POST("/groups/remove"),
    doc="Ends a person's membership of a group at a given time. What they did before that time "
    "still counts in the group.",
    access=ADMINISTER_OWNER,
    target=None,
    audits_reply=False,
)

LIST_GROUPS = GROUPS.method(
    ListGroups,
    GroupPage,
    GET("/groups"),
    doc="Lists by name every group that has ever had a member.",
    access=READ_FACTS._replace(tenant_by_default=True),
    target=None,
    client=ClientCall("groups", each="groups"),
)

LIST_MEMBERSHIPS = GROUPS.method(
    ListMemberships,
    MembershipPage,
    GET("/memberships"),
    doc="Lists who is in which group, ordered by group.",
    access=READ_FACTS._replace(tenant_by_default=True),
    target=None,
    client=ClientCall("memberships", positional=["group"], each="memberships"),
)
