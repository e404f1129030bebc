import re
import shlex

import pytest

from compiletui.profiling.masking import command_line


@pytest.mark.parametrize(
    "command",
    [
        "python t.py --token SECRET",
        "python t.py --hf_token=SECRET --lr 3",
        "python t.py --wandb-api-key SECRET",
        "python t.py --db.password SECRET",
        "python t.py +logger.api_key=SECRET",
        "env HF_TOKEN=SECRET AWS_SECRET_ACCESS_KEY=SECRET python t.py",
        "python t.py --data https://me:SECRET@example.com/a.tar",
        "python t.py --data 'https://example.com/a.tar?token=SECRET&part=1'",
        """python t.py --config '{"password": "SECRET", "lr": 3}'""",
        "python t.py --header 'Authorization: Bearer SECRET'",
        "sh -c 'HF_TOKEN=SECRET python t.py --password SECRET; echo done'",
        "bash -lc 'HF_TOKEN=SECRET python t.py'",
    ],
)
def test_a_secret_is_masked_and_nothing_else(command):
    arguments, secrets = command_line.masked(shlex.split(command))
    assert list(arguments) == shlex.split(re.sub(r"\bSECRET\b", "***", command))
    assert secrets == ("SECRET",)


def test_a_well_known_kind_of_token_is_masked_wherever_it_stands():
    assert command_line.masked_text(["python", "t.py", "hf_" + "a1" * 17]) == "python t.py '***'"


@pytest.mark.parametrize(
    "command",
    [
        "python t.py --tokenizer gpt2 --max-tokens 8 --max_new_tokens=4",
        "python t.py --eos-token '</s>' --pad_token=x --use-auth-token --lr 3",
        "python t.py --bypass 3 --author me --url https://example.com:8080/a",
    ],
)
def test_options_that_only_look_alike_are_kept(command):
    assert command_line.masked(shlex.split(command)) == (tuple(shlex.split(command)), ())
