def test_a_path_is_printed_as_relative_only_if_it_was_given_so(cli, tmp_path, monkeypatch):
    (path := tmp_path / "logs" / "notes.txt").parent.mkdir()
    path.write_text("Hello")
    monkeypatch.chdir(tmp_path)

    assert f"skipped    {path}: " in cli("import", path.parent).output
    assert "skipped    logs/notes.txt: " in cli("import", "logs").output
