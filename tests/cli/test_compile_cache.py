import jax
import jax.numpy as jnp
import pytest
from jax.experimental.compilation_cache import compilation_cache

from wavejax.cli.process import enable_compile_cache

SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)


@pytest.fixture
def compile_program(tmp_path):
    """A function that compiles one program as a new command would, and returns the entries."""

    def compile_with_cache():
        enable_compile_cache(tmp_path)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
        jax.jit(lambda x: jnp.sin(x)).lower(1.0).compile()
        return {path: path.read_bytes() for path in tmp_path.glob("*-cache")}

    settings = {name: jax.config.values[name] for name in SETTINGS}
    yield compile_with_cache
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.filterwarnings("error:Error reading persistent")
@pytest.mark.parametrize("truncated_size", [0, 100])
def test_a_truncated_entry_is_replaced_and_a_valid_one_is_kept(compile_program, truncated_size):
    [(entry, content)] = compile_program().items()
    write_time = entry.stat().st_mtime_ns
    assert compile_program() == {entry: content}
    assert entry.stat().st_mtime_ns == write_time
    entry.write_bytes(content[:truncated_size])
    assert len(compile_program()[entry]) > len(content) / 2
    assert jax.config.jax_compilation_cache_max_size > 0
