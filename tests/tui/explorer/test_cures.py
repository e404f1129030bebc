from tests.cures import staged
from tests.tui.driving import using


async def test_the_source_is_marked_and_one_key_tries_the_cures(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    staged.stage_trials(monkeypatch, staged.recording())
    async with using("last", size=(120, 40)) as user:
        await user.sees("Compiled as written")
        await user.press("c")
        await user.sees("7 Compile")
        await user.press("7")
        await user.sees("break    4     if x.max() > 1:", "break    6     return x")
        await user.press("c")
        await user.sees("1 of 3 tried cures passed")
        await user.press("escape down")
        await user.sees("+ torch._dynamo.config.capture_scalar_outputs = True")
