import pytest

from foldwise.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        assert stop.value.code == code
        return capsys.readouterr()

    return run
