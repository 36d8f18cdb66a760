import pytest

from minutebook.domain import errors, limits
from minutebook.domain.events import Claim
from minutebook.domain.runs import pending_claims
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.choices import Choices, Names
from minutebook.domain.services import events as s
from minutebook.domain.services import rules
from minutebook.domain.services.commands import ContextChoice, ServiceDefinition
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import Passage, RequestReceived, SessionBriefed, needed_by
from minutebook.domain.session.event_batch import EventBatch
from tests.domain.rules import digest
from tests.domain.running import Story, ask, running
from tests.domain.streams import after, begun

PROTOTYPE = Passage(kind="full", session_id="prototype", version=9)


def service(**terms):
    return begun(s.ServiceCreated(name="desk", terms=s.ServiceTerms(**terms)))


def served(passage=None):
    origin = e.ServiceRef(service_id="x", revision=1, route="r")
    created = e.SessionCreated(kind="main", service=origin, choices=Choices(harness="echo"))
    return Story(created).when(EventBatch.emit, SessionBriefed(purpose="service", passage=passage))


def send(story, text, approval_seconds=300):
    fields = {"channel": "api", "revision": 1, "approval_seconds": approval_seconds}
    return story.when(runs.receive, RequestReceived(request=text, **fields), text)


# The definition


def test_an_absent_field_is_unchanged_and_an_empty_list_is_cleared():
    before = s.ServiceTerms(routing="single", callers=["grace"], mcp_servers=["docs"])
    terms = rules.terms_of(ServiceDefinition(paused=True, callers=Names()), before)
    assert (terms.routing, terms.mcp_servers) == ("single", ["docs"])
    assert (terms.paused, terms.callers) == (True, [])


def test_every_field_has_a_propagation_class():
    fields = {*s.ServiceTerms.model_fields, "name", "instruction", "secret"}
    assert set(rules.PROPAGATION) == fields


def test_a_service_does_not_inherit_its_prototypes_mode():
    choices = rules.inherited(running(mode="accept_edits", model="small").session)
    assert (choices.harness, choices.model, choices.mode) == ("echo", "small", None)


def test_a_context_is_pinned_at_the_prototypes_present_version():
    assert rules.passage_of(rules.pin_of(ContextChoice(session_id="prototype"), 9)) == PROTOTYPE


@pytest.mark.parametrize(
    "given",
    [
        {"follow": True, "kind": "summary"},
        {"follow": True, "version": 3},
        {"kind": "range"},
        {"kind": "range", "first": 10},
        {"first": 2},
    ],
)
def test_a_context_that_contradicts_itself_is_refused(given):
    with pytest.raises(errors.InvalidArgument):
        rules.pin_of(ContextChoice(session_id="prototype", **given), 9)


def test_a_context_over_the_budget_is_refused_with_the_alternatives():
    rules.check_budget(limits.CONTEXT_CHARS.value)
    with pytest.raises(errors.ContextTooLarge, match="range of its messages or a summary"):
        rules.check_budget(limits.CONTEXT_CHARS.value + 1)


def test_a_deleted_service_gives_up_its_name_and_its_prototype():
    desk = service(context=s.Pin(session_id="prototype", version=9))
    assert rules.claims_for(desk) == {Claim("ada", "desk"), Claim(needed_by("prototype"), "x")}
    assert rules.claims_for(after(desk, s.ServiceDeleted())) == {Claim(rules.DELETED, "x")}


# Routing


@pytest.mark.parametrize(("routing", "sessions"), [("single", 1), ("session_key", 3)])
def test_a_session_key_is_its_senders_own(routing, sessions):
    senders = [("webhook", "a"), ("webhook", "a"), ("webhook", "b"), ("api grace", "a")]
    routes = {rules.route_of(service(routing=routing), *it, digest) for it in senders}
    assert len(routes) == sessions


def test_a_message_needs_a_session_key_only_where_the_service_routes_by_one():
    assert rules.route_of(service(), "webhook", "", digest) is None
    with pytest.raises(errors.InvalidArgument, match="needs a session key with each message"):
        rules.route_of(service(routing="session_key"), "webhook", "", digest)


# Messages


def test_messages_for_a_busy_session_wait_in_order_and_get_a_run_each():
    story = send(served(), "one").start()
    send(send(story, "two", approval_seconds=5), "three").then("request_received")
    assert story.finish().heard() == ["two"]
    assert story.live.choices.limits.approval_seconds == 5
    assert story.start().finish("failed").heard() == ["three"]
    assert story.last(e.MessageAppended).untrusted


def test_past_the_limit_a_message_is_refused():
    story = served()
    for number in range(1 + limits.WAITING_REQUESTS.value):
        send(story, str(number))
    with story.refused("service_busy"):
        send(story, "one more")


def test_the_context_is_a_turn_of_its_own_before_the_first_message_only():
    story = send(send(served(PROTOTYPE), "one"), "two")
    assert "one" not in story.heard()
    story.start().finish().then("turn_ended", "message_appended")
    assert story.heard() == ["one"]
    assert story.finish().heard() == ["two"]


def test_a_message_that_is_redacted_during_the_seed_turn_is_never_said():
    story = send(served(PROTOTYPE), "one").start()
    story.redact(story.live.run.request).finish()
    assert story.ending() == ("cancelled", "redacted")


def test_closing_drops_what_waits_and_frees_the_route():
    route = Claim(pending_claims.routes_of("x"), "r")
    story = send(send(served(), "one"), "two")
    assert route in pending_claims.claims_for(story.session)
    story.when(runs.close)
    assert (story.live.requests, story.live.run) == ({}, None)
    assert route not in pending_claims.claims_for(story.session)


def test_the_plan_policy_does_not_approve_for_a_stranger():
    story = send(served(), "one").start()
    story.append(ask(kind="plan"), approve_plans=True).then("interaction_opened")
