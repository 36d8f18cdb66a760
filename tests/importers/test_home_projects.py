import pytest

from minutebook.formats.projects import project_name

HOMES = ["/home/ada", "/Users/ada/", "C:\\Users\\ada", "/mnt/c/Users/ada", "/var/home/ada"]


@pytest.mark.parametrize("home", [*HOMES, "\\\\wsl.localhost\\Ubuntu\\home\\ada"])
def test_a_home_folder_does_not_put_its_persons_name_into_the_facts(home):
    assert project_name(home) == "home"
    assert project_name(f"{home}/bakery") == "bakery"
    assert project_name(home, "git@example.com:acme/dotfiles.git") == "acme/dotfiles"
    assert project_name(home, "git@example.com:ada/dotfiles.git") == "dotfiles"


@pytest.mark.parametrize(
    ("login", "remote", "project"),
    [
        ("ada", "https://example.com/Ada-Lovelace/api", "api"),
        ("ada.lovelace", "git@example.com:adalovelace1815/api.git", "api"),
        ("al", "https://example.com/scm/~ada/api.git", "api"),
        ("al", "git@example.com:/home/ada/git/api.git", "api"),
        ("ada", "git@example.com:adaptive/api.git", "adaptive/api"),
        ("1815", "git@example.com:acme/api.git", "acme/api"),
    ],
)
def test_a_personal_remote_gives_only_its_last_part(login, remote, project):
    assert project_name(f"/home/{login}/code/clone", remote) == project
