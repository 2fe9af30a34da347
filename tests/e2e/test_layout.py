"""The shape of the code that docs/architecture.md describes."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from harness.modules import cycles

ROOT = Path(__file__).parents[2]
CRATES = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
DATABASES = {"tokio-postgres", "scylla", "rusqlite", "redis"}


def dependencies(*options):
    command = ["cargo", "tree", "--locked", "--edges", "normal", "--prefix", "none", *options]
    tree = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return {line.split()[0] for line in tree.splitlines()}


@pytest.mark.parametrize("crate", CRATES)
def test_no_modules_import_each_other(crate):
    assert cycles(ROOT / crate / "src") == []


def test_a_cycle_is_found_through_a_folder_and_a_reexport(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "lib.rs").write_text("mod a;\nmod b;\npub use a::A;\n")
    (tmp_path / "a.rs").write_text("pub struct A(crate::b::inner::B);\n")
    (tmp_path / "b/mod.rs").write_text("pub mod inner;\n")
    (tmp_path / "b/inner.rs").write_text("use crate::{A, Other};\n")
    assert cycles(tmp_path) in (["crate: a -> b -> a"], ["crate: b -> a -> b"])


def test_each_crate_has_only_the_clients_that_it_uses():
    clients = DATABASES | {"rdkafka", "reqwest", "hyper", "openssl"}
    assert clients <= dependencies("--package", "replay")
    assert not clients & dependencies("--package", "replay-storage", "--all-features")
    assert not (DATABASES | {"replay-model"}) & dependencies("--package", "replay-mirror")
    only_sqlite = dependencies("--package", "replay", "--no-default-features", "--features", "sqlite")
    assert DATABASES & only_sqlite == {"rusqlite", "redis"}


def test_the_manual_maps_every_folder():
    manual = (ROOT / "docs/architecture.md").read_text()
    files = [file for crate in CRATES for file in (ROOT / crate / "src").rglob("*/*.rs")]
    names = {f"{file.parent.name}/`" for file in files if "tests" not in (file.stem, file.parent.name)}
    assert {name for name in names | {f"{crate}/`" for crate in CRATES} if name not in manual} == set()
