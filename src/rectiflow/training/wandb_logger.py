"""Weights & Biases: one run per job, on one step axis through all rounds."""

import os
import secrets
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rectiflow.errors import Refused, require
from rectiflow.files import printable, read_json, write_json
from rectiflow.reports.summary import summary
from rectiflow.runs.folder import Run

MODES = ("auto", "online", "offline", "disabled")


class WandB:
    """`mode=auto` goes online only if the user is logged in, and has not told wandb otherwise."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        tags: list[str] | None = None,
        mode: str = "auto",
        upload_weights: bool = False,
    ) -> None:
        require(mode in MODES, f"logger.mode is one of {', '.join(MODES)}.")
        self.project, self.entity, self.tags = project, entity, tags
        self.mode, self.upload_weights = mode, upload_weights

    def start(self, run: Run) -> None:
        import wandb

        self.file, results = run.file("wandb.json"), run.results
        # An agent chooses the id of its job. Elsewhere a shared id would merge a sweep's jobs.
        agents_id = os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID")
        stored = read_json(self.file) if self.file.exists() else {}
        self.state = {"id": agents_id or secrets.token_hex(6), "sent": [0, 0, 0]} | stored
        self.replayed: Any = self.state["sent"]
        wishes = wandb.setup().settings  # With what `wandb offline` and the like have stored.
        mode: Any = self.mode
        if mode == "auto":  # The second half of an offline run must not go online alone.
            mode = (
                "offline" if stored.get("offline") else os.environ.get("WANDB_MODE") or wishes.mode
            )
            mode = "offline" if mode == "online" and not logged_in(wishes.base_url) else mode
        # A run stays where it began, whatever the environment says by now.
        project = stored.get("project") or self.project or os.environ.get("WANDB_PROJECT")
        entity = stored.get("entity") or self.entity
        write_json(self.file, self.state)
        try:
            self.remote = wandb.init(
                id=str(self.state["id"]),
                resume="allow" if mode == "online" or stored else None,
                name=results["name"],
                group=results["group"],
                config=OmegaConf.to_container(run.config),  # type: ignore[arg-type]
                dir=run.path.resolve(),
                mode=mode,
                settings=wandb.Settings(silent=True, console="off"),
                project=project or wishes.project or "rectiflow",
                entity=entity,
                tags=self.tags or None,
            )
        except wandb.Error as error:
            raise Refused(f"W&B did not start: {error}\nTry logger.mode=offline.") from error
        place = {"project": self.remote.project, "entity": self.remote.entity or None}
        if mode != "disabled":
            self.state |= place | {"offline": self.remote.offline}
            write_json(self.file, self.state)
        for prefix in ("train", "val", "quick", "round"):
            axis = "round" if prefix == "round" else "step"
            self.remote.define_metric(f"{prefix}/*", step_metric=axis)

    def log(self, step: int, round: int, values: dict[str, float], pictures: list[Path]) -> None:
        import wandb

        final = any(name.startswith("round/") for name in values) or (
            bool(pictures) and not pictures[0].parent.name.startswith("step_")
        )
        prefix, position = "round" if final else "quick", [round, step, 2 * final]
        # A resumed run replays what followed its checkpoint, and W&B cannot take rows back.
        if position <= self.replayed:
            return
        images = {f"{prefix}/{file.stem}": wandb.Image(str(file)) for file in pictures}
        self.remote.log({"step": step, "round": round, **values, **images})
        self.state["sent"] = position
        write_json(self.file, self.state)

    def finish(self, run: Run, exit_code: int) -> None:
        import wandb

        if exit_code == 0:
            header, rows = summary(run.results["rounds"])
            self.remote.log({"results": wandb.Table(columns=[*header], data=rows)})
        if exit_code == 0 and self.upload_weights:
            artifact = wandb.Artifact(f"weights-{self.state['id']}", "model")
            for pattern in ("config.yaml", "data.json", "*/*.safetensors"):
                for file in run.path.glob(pattern):
                    artifact.add_file(str(file), file.relative_to(run.path).as_posix())
            self.remote.log_artifact(artifact)
        offline, folder = self.remote.offline, Path(self.remote.dir).parent
        self.remote.finish(exit_code)
        if offline:
            print(f"W&B logged offline. To upload: wandb sync {printable(folder)}")


def logged_in(url: str) -> bool:
    """Looks only at local credentials: wandb's own check would prompt, or use the network."""
    import netrc
    from urllib.parse import urlparse

    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        return urlparse(url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    except OSError, netrc.NetrcParseError:
        return False
