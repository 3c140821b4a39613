"""A job's config as Hydra composes it, made plain for its run folder.

Run as a module, it composes one for `rectiflow.train`. Hydra keeps its state in singletons, so only
a process of its own leaves the caller's untouched, and works inside the caller's own Hydra app.
"""

import json
import os
import sys
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf

from rectiflow.config.catalogue import CONF
from rectiflow.config.composition import drop_leftovers, plain_errors, quoted, register, with_recipe
from rectiflow.config.schema import anchor_paths
from rectiflow.errors import Refused, require


def typed_keys(overrides: list[str]) -> set[str]:
    return {text.lstrip("+~").partition("=")[0] for text in overrides}


def plain_job(config: DictConfig, runtime: Any, overrides: list[str]) -> dict[str, Any]:
    """The resolved `config`, and where it came from: `overrides`, `choices` and `import_path`."""
    given = ("command-line", "hydra.searchpath in command-line")
    own = [s.path.removeprefix("file://") for s in runtime.config_sources if s.provider in given]
    chosen = {group: name for group, name in runtime.choices.items() if "/" not in group}
    config, typed = (
        OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]),
        typed_keys(overrides),
    )
    if OmegaConf.select(config, "trainer.max_time"):  # A budget replaces the recipe's step counts.
        for key in {"steps", "reflow.steps", "distill.steps"} - typed:
            follows = key == "distill.steps" and OmegaConf.is_interpolation(config.distill, "steps")
            if not follows and OmegaConf.select(config, key) != 0:
                OmegaConf.update(config, key, None)
    plain = DictConfig(OmegaConf.to_container(config, resolve=True))
    drop_leftovers(plain, chosen, typed, own)
    anchor_paths(plain)
    origin = {"overrides": overrides, "choices": chosen, "import_path": [*own, os.getcwd()]}
    return {"config": OmegaConf.to_container(plain), **origin}


def compose(overrides: list[str], config_dir: str | None) -> dict[str, Any]:
    register()
    overrides = [quoted(text, sweeping=False) for text in with_recipe(overrides)]
    search = [f"hydra.searchpath=['file://{config_dir}']"] if config_dir else []
    with plain_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        config = hydra.compose("config", [*overrides, *search], return_hydra_config=True)
        require(not config.hydra.mode, "A sweep runs from the command line: use `rectiflow train`.")
        return plain_job(config, config.hydra.runtime, overrides)


if __name__ == "__main__":
    try:
        print(json.dumps(compose(*json.load(sys.stdin))))
    except Refused as error:
        print(json.dumps({"refused": str(error)}))
