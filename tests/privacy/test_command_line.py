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
        "python t.py openai_key=SECRET --lr 3",
        "python t.py --pw SECRET",
        "python t.py -p SECRET",
        "python t.py -u me:SECRET",
        "python t.py https://SECRET@example.com/x.git",
        "python t.py 'https://example.com/a?X-Amz-Signature=SECRET&sig=SECRET'",
        "python t.py 'Server=db;Password=SECRET;Port=1'",
        """bash -c 'python t.py --pw "SECRET" -k SECRET'""",
    ],
)
def test_a_secret_is_masked_and_nothing_else(command, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # It quotes the command.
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
        "python t.py --sort-key loss --label_key=y -k 5 -p 0.9 -a resnet50 -b 32",
        "srun -p gpu python -u -m torch.distributed.run t.py --data s3://bucket/a",
        "sh -c 'python t.py --token $HF_TOKEN'",
    ],
)
def test_options_that_only_look_alike_are_kept(command):
    assert command_line.masked(shlex.split(command)) == (tuple(shlex.split(command)), ())


def test_a_key_is_known_by_its_form_or_from_the_environment(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "Some-Value")
    words = ["python", "t.py", "-t", "a1b2c3d4e5f6", "--wandb", "0f" * 20, "--login=Some-Value"]
    assert command_line.masked(words)[0][2:] == ("-t", "***", "--wandb", "***", "--login=***")
