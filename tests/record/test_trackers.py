"""The real tracking libraries, in plain Pythons, against a server that notes every request."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import pytest

from compiletui.profiling.capture.inject import trackers
from tests import support

SITE = Path(trackers.__file__).parents[1] / "site"
PYTHONPATH = f"{SITE}{os.pathsep}{support.SITE}"
OLD_RUN = "a" * 32
OLD_FILES = f"7/{OLD_RUN}/artifacts"
MLFLOW = "/api/2.0/mlflow"
PAGES = {
    "/api/whoami-v2": {"name": "me"},
    "/them/base/resolve/main/weights.txt": "pretrained",
    f"{MLFLOW}/runs/get": {
        "run": {
            "info": {
                "run_id": OLD_RUN,
                "experiment_id": "7",
                "lifecycle_stage": "active",
                "artifact_uri": f"mlflow-artifacts:/{OLD_FILES}",
            }
        }
    },
    f"{MLFLOW}/registered-models/get": {"registered_model": {"name": "real"}},
    f"{MLFLOW}/registered-models/alias": {"model_version": {"name": "real", "version": "9"}},
    f"{MLFLOW}/model-versions/get-download-uri": {
        "artifact_uri": f"mlflow-artifacts:/{OLD_FILES}/weights.txt"
    },
    f"{MLFLOW}-artifacts/artifacts": {},
    f"{MLFLOW}-artifacts/artifacts/{OLD_FILES}/weights.txt": "trained",
}


class Handler(BaseHTTPRequestHandler):
    """Serves `PAGES`. All else is missing, in the words of both the Hub and MLflow."""

    def answer(self):
        path = urlparse(self.path).path
        self.server.requests.append(f"{self.command} {path or self.path}")
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        found = path in PAGES and self.command in ("GET", "HEAD")
        page = PAGES[path] if found else {"error_code": "RESOURCE_DOES_NOT_EXIST"}
        body = (page if isinstance(page, str) else json.dumps(page)).encode()
        self.send_response(200 if found else 404)
        self.send_header("Content-Length", str(len(body)))
        if found:
            self.send_header("ETag", '"1"')
            self.send_header("X-Repo-Commit", "1" * 40)
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as started:
        started.requests = []
        started.url = f"http://127.0.0.1:{started.server_port}"
        threading.Thread(target=started.serve_forever, args=(0.01,)).start()
        yield started
        started.shutdown()


@pytest.fixture
def python(server, tmp_path, monkeypatch):
    """Runs a script whose every library points at the server, and has its telemetry off."""
    users = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
        "SERVER": server.url,
        # A request for any other host would end at our server too.
        "HTTP_PROXY": server.url,
        "HTTPS_PROXY": server.url,
        "NO_PROXY": "127.0.0.1",
        "WANDB_BASE_URL": server.url,
        "WANDB_API_KEY": "k" * 40,
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": server.url,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "COMET_URL_OVERRIDE": f"{server.url}/clientlib/",
        "COMET_API_KEY": "made-up",
        "COMET_ERROR_TRACKING_ENABLE": "false",
        "HF_ENDPOINT": server.url,
        "HF_TOKEN": "hf_made_up",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.delenv("MLFLOW_REGISTRY_URI", raising=False)
    (tmp_path / "temporary").mkdir()
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights.txt").write_text("half-trained")
    ours = {"PYTHONPATH": PYTHONPATH, **trackers.variables(tmp_path / "temporary")}

    def python(script, in_place=False, check=True, **more):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        added = {"PYTHONPATH": PYTHONPATH} if in_place else ours
        done = subprocess.run(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env=users | added | more,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        if check:
            assert done.returncode == 0, done.stderr
            assert "compiletui could not" not in done.stderr
        return done

    return python


def writes(server):
    """MLflow posts its searches, which only read."""
    posted = [each for each in server.requests if not each.startswith(("GET ", "HEAD "))]
    return [each for each in posted if not each.endswith("/search")]


@pytest.mark.parametrize(
    ("script", "sent"),
    [
        ("import wandb; wandb.login(verify=True)", "POST /graphql"),
        ("import mlflow; mlflow.start_run()", f"POST {MLFLOW}/runs/create"),
        ("import comet_ml; comet_ml.start(online=True).end()", "POST /clientlib/"),
        ("import huggingface_hub as hub; hub.create_repo('me/new')", "POST /api/repos/create"),
    ],
    ids=["wandb", "mlflow", "comet", "hub"],
)
def test_without_the_variables_a_library_reaches_the_server(python, server, script, sent):
    python(script, in_place=True, check=False)
    assert any(each.startswith(sent) for each in server.requests), server.requests


def test_wandb_is_disabled_whatever_the_script_asks_for(python, server):
    done = python(
        """
        import os, sys
        os.environ["WANDB_MODE"] = "online"
        import wandb
        started = []
        sys.addaudithook(lambda event, args: event == "subprocess.Popen" and started.append(args))

        wandb.setup()
        assert wandb.login(key="k" * 40, relogin=True, verify=True)
        run = wandb.init(mode="online", id="old", resume="must", config={"lr": 0.5})
        wandb.log({"loss": 1.0})
        open(os.path.join(run.dir, "model.pt"), "w").close()
        artifact = wandb.Artifact("model", "model")
        artifact.add_dir("model")
        run.log_artifact(artifact)
        artifact.wait()
        wandb.log_model("model")
        print(wandb.config.lr, run.id)
        wandb.finish()
        with wandb.init(settings=wandb.Settings(mode="online")) as run:
            run.log({"loss": 1.0})
        for start in (lambda: wandb.sweep({}), lambda: wandb.agent("me/project/sweep", print)):
            try:
                start()
            except RuntimeError as error:
                print("--in-place" in str(error))
        assert "wandb-core" not in str([args[1] for args in started])
        """
    )
    assert done.stdout.split() == ["0.5", "old", "True", "True"]
    assert server.requests == []


def test_a_new_mlflow_run_stays_local_on_every_rank(python, server):
    done = python(
        """
        import multiprocessing, os
        import mlflow

        def rank(barrier):
            barrier.wait()
            mlflow.set_tracking_uri(os.environ["SERVER"])
            mlflow.set_experiment("real")
            with mlflow.start_run() as run:
                mlflow.log_metric("loss", 1.0)
                mlflow.log_artifacts("model", "model")
            mlflow.start_run(experiment_id="7")

        forking = multiprocessing.get_context("fork")
        barrier = forking.Barrier(4)
        ranks = [forking.Process(target=rank, args=(barrier,)) for _ in range(4)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
            assert each.exitcode == 0
        client = mlflow.MlflowClient(os.environ["SERVER"])
        runs = client.search_runs([client.get_experiment_by_name("real").experiment_id])
        print(sum(run.data.metrics["loss"] for run in runs))
        print(client.create_model_version("real", runs[0].info.artifact_uri).version)
        other = client.create_experiment("other", artifact_location=os.environ["SERVER"])
        client.log_artifacts(client.create_run(other).info.run_id, "model")
        """
    )
    assert done.stdout.split() == ["4.0", "1"]
    assert server.requests == []


def test_a_resumed_mlflow_run_is_read_and_not_written(python, server):
    done = python(
        f"""
        import mlflow
        from mlflow.artifacts import download_artifacts

        client = mlflow.MlflowClient()
        mlflow.set_experiment("real")
        with mlflow.start_run(run_id="{OLD_RUN}", tags={{"resumed": "yes"}}):
            print(open(download_artifacts("runs:/{OLD_RUN}/weights.txt")).read())
            print(client.get_model_version_download_uri("real", "1"))
            mlflow.log_param("lr", 0.5)
            mlflow.log_metric("loss", 1.0, synchronous=False).wait()
            mlflow.log_artifact("model/weights.txt")
        client.set_registered_model_alias("real", "best", "1")
        client.create_model_version("real", "model")
        print(client.get_model_version_by_alias("real", "best").version)
        client.delete_run("{OLD_RUN}")
        """
    )
    assert done.stdout.split() == ["trained", f"mlflow-artifacts:/{OLD_FILES}/weights.txt", "9"]
    assert writes(server) == []


def test_comet_is_disabled_whatever_the_script_asks_for(python, server):
    python(
        """
        import comet_ml

        for start in (
            lambda: comet_ml.Experiment(disabled=False),
            lambda: comet_ml.ExistingExperiment(previous_experiment="a" * 32),
            lambda: comet_ml.start(online=True),
            lambda: comet_ml.start(online=True, mode="get", experiment_key="b" * 32),
        ):
            experiment = start()
            with experiment.train():
                experiment.log_metric("loss", 1.0)
            experiment.log_model("model", "model")
            experiment.log_artifact(comet_ml.Artifact("model", "model"))
            experiment.end()
        """
    )
    assert server.requests == []


def test_the_hub_gives_downloads_and_gets_no_uploads(python, server):
    done = python(
        """
        import huggingface_hub as hub
        from huggingface_hub import upload_file

        print(open(hub.hf_hub_download("them/base", "weights.txt")).read())
        print(hub.create_repo("new", private=True).repo_id)
        upload_file(path_or_fileobj=b"1", path_in_repo="weights.txt", repo_id="me/new")
        later = hub.HfApi().upload_folder(repo_id="me/new", folder_path="model", run_as_future=True)
        print(later.result().repo_url.repo_id)
        hub.ModelCard("---\\nlicense: mit\\n---\\nA card").push_to_hub("me/new")
        hub.create_tag("me/new", tag="v1")
        hub.delete_file("weights.txt", "them/base")
        hub.delete_repo("them/base")
        try:
            hub.hf_hub_download("them/misspelt", "weights.txt")
        except hub.errors.RepositoryNotFoundError:
            print("missing")
        """
    )
    assert done.stdout.split() == ["pretrained", "me/new", "me/new", "missing"]
    assert writes(server) == []


def test_the_trainers_of_transformers_and_lightning_send_nothing(python, server):
    done = python(
        """
        import os
        import comet_ml, lightning, torch, transformers
        from lightning.pytorch import loggers

        config = transformers.LlamaConfig(
            vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1,
            num_attention_heads=1,
        )
        model = transformers.LlamaForCausalLM(config)
        texts = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 16
        arguments = transformers.TrainingArguments(
            "out", max_steps=2, logging_steps=1, save_steps=1, push_to_hub=True,
            hub_model_id="me/new", report_to=["wandb", "mlflow", "comet_ml"],
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=texts)
        trainer.train()
        trainer.push_to_hub()
        model.push_to_hub("me/new", revision="next")

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.model = model

            def training_step(self, batch):
                loss = self.model(**batch).loss
                self.log("loss", loss)
                return loss

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        chosen = [
            loggers.WandbLogger(mode="online", log_model="all"),
            loggers.MLFlowLogger(tracking_uri=os.environ["SERVER"], log_model="all"),
            loggers.CometLogger(online=True),
        ]
        fitter = lightning.Trainer(max_steps=2, log_every_n_steps=1, logger=chosen)
        fitter.fit(Module(), torch.utils.data.DataLoader(texts))
        print("\\nsteps", trainer.state.global_step, fitter.global_step)
        """,
        WANDB_LOG_MODEL="checkpoint",
        HF_MLFLOW_LOG_ARTIFACTS="1",
    )
    assert "steps 2 2" in done.stdout.splitlines()
    assert server.requests == ["HEAD /me/new/resolve/main/README.md"]


def test_the_variables_alone_hold_in_a_python_that_we_cannot_enter(python, server):
    python(
        """
        import comet_ml, mlflow, wandb

        wandb.init().log({"loss": 1.0})
        mlflow.log_metric("loss", 1.0)
        comet_ml.start().log_metric("loss", 1.0)
        """,
        PYTHONPATH=str(support.SITE),
    )
    assert server.requests == []


@pytest.mark.parametrize("in_place", [False, True])
def test_torch_is_noticed_behind_comets_import_hook(python, tmp_path, in_place):
    (tmp_path / "torch.py").touch()
    (tmp_path / "launch").mkdir()
    python("import comet_ml, torch", in_place, PYTHON_COMPILETUI_LAUNCH=str(tmp_path / "launch"))
    assert (tmp_path / "launch/torch").exists()


def test_a_library_that_cannot_be_patched_is_named_and_still_imported(python, tmp_path):
    (tmp_path / "wandb.py").write_text("name = 'my own module'")
    done = python("import wandb; print(wandb.name)", check=False)
    assert (done.returncode, done.stdout) == (0, "my own module\n")
    assert "compiletui could not turn off wandb" in done.stderr


def test_a_python_that_imports_no_tracker_loads_nothing_more(python):
    script = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}))"
    assert python(script, PYTHONPATH=str(SITE)).stdout == python(script, PYTHONPATH="").stdout
