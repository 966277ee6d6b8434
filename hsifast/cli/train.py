"""`hsifast train`, alone or under torchrun."""

import json
import math
import os
import time
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import torch
from torch import distributed

from hsifast.cli.common import choose_device, progress_bar
from hsifast.files import check_apart, replacing
from hsifast.models import DPLRTF, DTLP
from hsifast.training import folder_scenes, scenes
from hsifast.training.dplrtf import NetATask, NetBTask
from hsifast.training.dtlp import DTLPTask
from hsifast.training.loop import Recipe, Run, Task, Trainer
from hsifast.training.recipes import PLANS

_STANDARD_BANDS = 28
_HELD_OUT = 10  # one cube in so many


def run(options: Namespace) -> None:
    deadline = time.monotonic() + 60 * (
        math.inf if options.time_limit is None else options.time_limit
    )
    if options.output.suffix.lower() != ".safetensors":
        raise ValueError(f"{options.output} must be a .safetensors file")
    check_apart([options.output], filter(None, [options.init]))
    with replacing(options.output):  # fails now if it would after the work
        pass
    with _process_group(options.device) as (device, leading):
        options.quiet = options.quiet or not leading
        lines = _train(options, device, deadline, leading)
    if not options.quiet:
        print(lines)


@contextmanager
def _process_group(name: str | None) -> Iterator[tuple[torch.device, bool]]:
    device = choose_device(name)
    if "LOCAL_RANK" not in os.environ:
        yield device, True
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank() == 0
    finally:
        distributed.destroy_process_group()


def _train(options: Namespace, device: torch.device, deadline: float, leading: bool) -> str:
    training, validation, source, bands = _scenes(options)
    model = _model(options, bands)
    tasks = _tasks(model, options)
    start = options.init and zlib.crc32(options.init.read_bytes())
    for number, (name, task) in enumerate(tasks.items(), 1):
        given = {f.name: getattr(options, f.name) for f in fields(Recipe)}
        recipe = replace(
            PLANS[options.recipe, name].recipe, **{k: v for k, v in given.items() if v is not None}
        )
        checkpoint = options.output.with_suffix(f".{name}.checkpoint")
        identity = {"model": model.config, "data": source, "patch": list(task.patch), "init": start}
        trainer = Trainer(
            task,
            recipe,
            Run(checkpoint, device, deadline, options.workers, options.quiet),
            identity,
        )
        if not options.quiet:
            print(f"Training {name} on {source}, from step {trainer.step}, on {device}")
        finished = trainer.train(training, validation)
        if leading and number == len(tasks):
            model.save(options.output)
        if not finished:
            written = f"Wrote {options.output}, as far as it got. " if number == len(tasks) else ""
            return f"{written}Stopped {name} at step {trainer.step}; the same command resumes"
    return f"Wrote {options.output}"


def _scenes(options: Namespace) -> tuple[scenes.Scenes, scenes.Scenes, str, set[int]]:
    """For training and for validation, their description, and their band counts."""
    if options.data is None:
        return *scenes.generated(), "generated scenes", {_STANDARD_BANDS}
    paths = folder_scenes.cube_paths(options.data)
    cubes = [
        folder_scenes.spill(paths[i], options.output.parent, options.variable, options.band_axis)
        for i in progress_bar("reading", options.quiet)(range(len(paths)))
    ]
    held_out = cubes[::_HELD_OUT]
    others = [cube for i, cube in enumerate(cubes) if i % _HELD_OUT]
    source = f"{len(others)} cubes, with {len(held_out)} more held out" if others else "one cube"
    training, validation = map(folder_scenes.FolderScenes, (others or held_out, held_out))
    return (
        training,
        validation,
        f"{source}, from {options.data.resolve().name}",
        set(map(len, cubes)),
    )


def _settings(options: Namespace) -> dict[str, Any]:
    settings = {}
    for name, _, text in (setting.partition("=") for setting in options.set):
        try:
            settings[name] = json.loads(text.lower())
        except ValueError:
            settings[name] = text
    return settings


def _model(options: Namespace, band_counts: set[int]) -> DTLP | DPLRTF:
    kind: type[DTLP | DPLRTF] = DTLP if options.model == "dtlp" else DPLRTF
    settings = _settings(options)
    if getattr(options, "network", None) and not options.init:
        raise ValueError("--network needs --init, for the weights of the other network")
    if options.init:
        if settings:
            raise ValueError(f"{options.init} has its own configuration, so --set cannot be used")
        return kind.load(options.init)
    if kind is DTLP:
        if options.bands is None and len(band_counts) > 1:
            raise ValueError(f"the cubes have {sorted(band_counts)} bands; choose with --bands")
        camera = {"bands": options.bands or band_counts.pop(), "step": options.step}
        plan = PLANS[options.recipe, "dtlp"]
        tile = {"tile": min(options.patch or plan.patch)} if options.recipe == "paper" else {}
        settings = plan.model | camera | tile | settings
    torch.manual_seed(options.seed)
    try:
        return kind(**settings)
    except TypeError as error:
        raise ValueError(f"cannot use --set {' '.join(options.set)}: {error}") from error


def _tasks(model: DTLP | DPLRTF, options: Namespace) -> dict[str, Task]:
    def patch(name: str) -> tuple[int, int]:
        height, width = options.patch or PLANS[options.recipe, name].patch
        return height, width

    if isinstance(model, DTLP):
        if model.warm and options.workers:
            raise ValueError(
                "a warm model keeps its solved scenes in one process, so it takes no --workers"
            )
        return {"dtlp": DTLPTask(model, patch("dtlp"), options.pool)}
    tasks: dict[str, Task] = {
        "net_a": NetATask(model.net_a, patch("net_a")),
        "net_b": NetBTask(model.net_b, patch("net_b")),
    }
    return {name: task for name, task in tasks.items() if options.network in (None, name[-1])}
