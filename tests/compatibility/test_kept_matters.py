"""A store of the first release takes holds by label, and exports a matter that verifies."""

from minutebook import Client
from minutebook.store.proofs.matter_check import check_matter
from minutebook.wire.notes import PublicKey
from tests.api.calls import refused
from tests.compatibility.conftest import of_the_first_release


@of_the_first_release
def test_an_old_label_is_held_and_exported(kept, cli, tmp_path):
    cli("migrate")
    with Client() as book:
        session = book.get_session(key="refund").id
        book.place_hold("A claim", labels={"team": "support"})
        with refused("on_hold"):
            book.erase_session(session)
        book.export_matter(tmp_path / "matter", labels={"team": "support"}, since="2020-01-01")

    checked = check_matter(tmp_path / "matter", [PublicKey.parse(kept.public_key.read_text())])

    assert checked.manifest.totals.sessions == 2  # The session and its fork.
    assert "Refund the kettle" in (tmp_path / f"matter/sessions/{session}.html").read_text()
