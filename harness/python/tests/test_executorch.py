"""`--load` and `--executorch`, on ExecuTorch's own operators."""

import shutil

import executorch


def test_a_library_that_registers_nothing_is_refused(tmp_path, shell):
    shell("cc -shared -fPIC -x c /dev/null -o nothing.so")
    assert "nothing.so registers no kernel" in shell("opgauge run --backend executorch --load nothing.so", 2)
    assert "are for the backends executorch" in shell("opgauge run --load nothing.so", 2)


def test_an_own_build_takes_the_place_of_the_wheel(tmp_path, shell):
    wheel = next(iter(executorch.__path__))
    assert "lacks lib/libexecutorch" in shell("opgauge run --backend executorch --executorch .", 2)
    shutil.copytree(f"{wheel}/include", tmp_path / "own/include")
    (tmp_path / "own/lib").mkdir()
    for name in ("executorch", "executorch_threadpool", "executorch_kernels_optimized"):
        (tmp_path / f"own/lib/lib{name}.so").symlink_to(f"{wheel}/lib/lib{name}.so")
    options = "--backend executorch --executorch own --python /nowhere --cases 100 --ops"
    assert "ExecuTorch (own build): 100 cases" in shell(f"opgauge run {options} flip --max-elements 99", 1)
    assert "has none of the operators" in shell(f"opgauge run {options} quantized", 2)
