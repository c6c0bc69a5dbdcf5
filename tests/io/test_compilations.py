import os
import shutil
import warnings

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxspeech.io.compilations import cached_compilations
from jaxspeech.training.memory import step_bytes

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def setting():
    before = jax.config.values.copy()
    yield jax.config.update
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture
def folder(tmp_path, monkeypatch, setting):
    """The cache of a process in which none is open yet."""
    monkeypatch.setenv("JAXSPEECH_CACHE", str(tmp_path / "cache"))
    setting("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    return tmp_path / "cache/compiled-v2"


def compile_afresh():
    """Whether the program came from a cache, the memory that it claims, and its result."""
    events, values = [], np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
    jax.monitoring.register_event_listener(listen := lambda event, **details: events.append(event))
    with cached_compilations():
        compiled = jax.jit(lambda square: jax.nn.softmax(square @ square) @ square).lower(values).compile()
    jax.monitoring.unregister_event_listener(listen)
    hit = "/jax/compilation_cache/cache_hits" in events
    return hit, step_bytes(compiled), np.asarray(compiled(values)).tobytes()


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-9], lambda old: old[:-1] + bytes([old[-1] ^ 1])]
)
def test_a_program_is_reused_and_a_damaged_one_replaced(folder, damage):
    hit, *first = compile_afresh()
    assert not hit and compile_afresh() == (True, *first)
    (entry,) = folder.glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compile_afresh(), compile_afresh()] == [(False, *first), (True, *first)]


def test_a_cache_that_cannot_be_written_costs_only_time(folder):
    folder.parent.write_text("a file")
    assert compile_afresh() == compile_afresh()


def test_a_cache_that_is_deleted_while_in_use_costs_only_time(folder):
    with cached_compilations():
        first = compile_afresh()
        shutil.rmtree(folder)
        assert compile_afresh() == first


def test_other_warnings_are_still_shown(folder):
    with pytest.warns(UserWarning, match="other"), cached_compilations():
        warnings.warn("other", stacklevel=1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("jax_enable_compilation_cache", False),
        ("jax_compilation_cache_dir", "theirs"),
        ("jax_compilation_cache_max_size", 0),
    ],
)
def test_the_users_settings_stand(folder, setting, monkeypatch, tmp_path, name, value):
    monkeypatch.chdir(tmp_path)
    setting(name, value)
    compile_afresh()
    assert not folder.exists() and jax.config.values[name] == value


def test_the_users_least_compile_time_stands(folder, setting, monkeypatch):
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1000")
    setting("jax_persistent_cache_min_compile_time_secs", 1000.0)
    compile_afresh()
    assert not list(folder.glob("*/*"))


def test_nothing_stays_switched_on(folder, setting):
    setting("jax_persistent_cache_min_compile_time_secs", 0.0)
    before = jax.config.values.copy(), warnings.showwarning, list(warnings.filters)
    compile_afresh()
    assert (jax.config.values, warnings.showwarning, warnings.filters) == before
    jax.jit(lambda value: value + 1)(1.0)
    assert len(list(folder.glob("*/*"))) == 1


def test_another_kind_of_machine_gets_its_own_programs(folder, monkeypatch):
    compile_afresh()
    with monkeypatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda process: range(1000), raising=False)
        assert not compile_afresh()[0]
    assert compile_afresh()[0]


def test_what_was_used_longest_ago_is_dropped_past_the_limit(folder, setting):
    for used, name in enumerate(["one/b", "two/a", "one/c", "two/d"]):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(400))
        os.utime(path, (used, 10 - used))
    setting("jax_compilation_cache_max_size", 1000)
    with cached_compilations():
        assert {path.name for path in folder.glob("*/*")} == {"c", "d"}
