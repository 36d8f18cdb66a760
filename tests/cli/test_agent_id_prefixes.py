"""A unique prefix of an agent's own id names its session."""

import pytest

from minutebook.client.ids import session_id
from tests.api.calls import refused

IDS = ["ses_7kQ2mPx9Aa", "ses_7kQ2mPx9Bb", "ses_9zzz", "0198C7AA-1B1F-7C59-9E1A-0A6B5F3C2D11"]


@pytest.fixture
def made(book):
    return [book.create_session(harness_session_id=it).id for it in IDS]


def test_a_unique_prefix_of_any_length_finds_the_session(book, made):
    given = ["ses_7kQ2mPx9A", "ses_7kq2mpx9b", "ses_9", "0198c7aa-1b"]

    assert [session_id(book, it) for it in given] == made


def test_a_prefix_of_several_ids_or_of_none_is_refused(book, made):
    with refused("ambiguous_id"):
        session_id(book, "ses_7kQ2")
    with refused("session_not_found"):
        session_id(book, "ses_7kQ2mPx9C")


def test_the_server_takes_a_prefix_only_with_a_star_and_not_after_an_erasure(book, made):
    with refused("session_not_found"):
        book.get_session("ses_9")
    book.erase_session("ses_9*")
    with refused("session_not_found"):
        book.get_session("ses_9*")
