"""Whatever becomes of the kernel cache, a run compiles afresh and goes on."""

import resource

from run_support import PLAIN, PROGRAM, counts, flags, names_in, solved

COMMAND = [*PROGRAM, *flags(**PLAIN, grid=8)]


def test_empty_cut_and_altered_files_are_compiled_again(tmp_path):
    env = {"GPU_OPTML_CACHE": str(tmp_path)}
    expected = counts(solved(COMMAND, tmp_path, env=env))
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert files
    for damage in (
        lambda code: b"",
        lambda code: code[:-100],
        lambda code: code[:99] + code[:98:-1],
    ):
        for path, code in files.items():
            path.write_bytes(damage(code))
        assert counts(solved(COMMAND, tmp_path, env=env)) == expected
        assert all(path.read_bytes() != damage(code) for path, code in files.items())


def test_a_cache_that_takes_no_large_files_stops_no_run_and_keeps_no_scraps(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))

    env = {"GPU_OPTML_CACHE": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert solved(COMMAND, tmp_path, env=env, preexec_fn=limit)["t"] == 0.3
    assert names_in(tmp_path) == []


def test_a_cache_that_is_no_folder_stops_no_run(tmp_path):
    (tmp_path / "file").touch()
    assert solved(COMMAND, tmp_path, env={"GPU_OPTML_CACHE": str(tmp_path / "file")})["t"] == 0.3
