"""A restore brings back neither an ended sign-in nor a used link."""

from minutebook.gateways.console import sign_in_links
from tests.cli.conftest import cli as cli
from tests.console.conftest import Browser
from tests.processes import Server


def test_a_sign_out_and_a_used_link_outlast_a_restore(cli, home, tmp_path):
    server = Server(home).start()
    try:
        link = sign_in_links.signing_in(server.http, server.token, tls=False)
        leaving, staying = Browser(server, server.token), Browser(server, server.token)
        copy = leaving.copy(server)
        cli("store", "backup", tmp_path / "backup")
        leaving.submit("/sign-out")
        assert Browser(server).use_link(link).ok
        server.stop()
        for file in home.glob("log.db*"):
            file.unlink()

        cli("store", "restore", tmp_path / "backup")
        server.start()

        assert (copy.signed_in, staying.signed_in) == (False, True)
        assert "already been used" in Browser(server).use_link(link).text
    finally:
        server.stop()
