import pytest

from minutebook.formats.projects import project_name


@pytest.mark.parametrize("home", ["/home/ada", "/Users/ada/", "C:\\Users\\ada", "/mnt/c/Users/ada"])
def test_a_home_folder_does_not_put_its_persons_name_into_the_facts(home):
    assert project_name(home) == "home"
    assert project_name(f"{home}/bakery") == "bakery"
    assert project_name(home, "git@example.com:acme/dotfiles.git") == "dotfiles"
