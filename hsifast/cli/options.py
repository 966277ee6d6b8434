"""The options of every command."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from hsifast import __version__

_WRITTEN = "a .mat, .npy, .tif or ENVI .hdr file"


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _amount(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ArgumentTypeError(f"must be a number of at least 0, not {text!r}")
    return float(text)


def _scale(text: str) -> float | str:
    if text != "bands" and _amount(text) == 0:
        raise ArgumentTypeError("must not be 0")
    return text if text == "bands" else float(text)


def _layout(parser: ArgumentParser, prefix: str = "", whose: str = "cube") -> None:
    add = parser.add_argument
    add(f"--{prefix}variable", help=f"the {whose}'s name in its file, if several fit")
    add(
        f"--{prefix}band-axis",
        type=int,
        choices=range(-3, 3),
        metavar="AXIS",
        help=f"where the {whose}'s stored array has its bands, if that is not clear: 0, 1 or 2",
    )


def _wavelengths(parser: ArgumentParser, default: str = "the file's") -> None:
    parser.add_argument(
        "--wavelengths",
        type=_amount,
        nargs=2,
        metavar=("FIRST", "LAST"),
        help=f"in nm, for true colour (default: {default})",
    )


def _running(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU, if any)")
    parser.add_argument("-q", "--quiet", action="store_true", help="print nothing but errors")


def _cube_output(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help=f"the cube, as {_WRITTEN}")
    add("--preview", type=Path, help="also write a colour picture, as a .png or .jpg file")


def _camera(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--mask", type=Path, required=True, help="the coded aperture's file")
    add("--mask-variable", help="the mask's name in its file, if several fit")
    add("--step", type=int, default=2, help="pixels of shift a band (default: 2)")
    add(
        "--dim",
        type=int,
        choices=[-1, -2],
        default=-1,
        help="shift along the width (-1, the default) or the height (-2)",
    )
    add(
        "--method",
        choices=["dtlp", "tv"],
        help="the network, or low-rank total variation (default: dtlp, if its weights fit)",
    )
    add("--weights", type=Path, help="from `hsifast train dtlp`, or a checkpoint of DTLP's authors")


def _denoiser(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--rank", type=_count, help="of the result's spectra (default: estimated)")
    add("--pipeline", choices=["default", "paper"], default="default", help="paper: as published")
    add("--weights", type=Path, help="from `hsifast train dplrtf` (default: the shipped ones)")


def _demo(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("demo.png"),
        help="the picture (default: demo.png)",
    )
    add("--device", help="cpu, cuda or cuda:N (default: a GPU, if any)")


def _reconstruct(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="snapshot", help="its file, which may also be the mask's")
    add("--variable", help="the snapshot's name in its file, if several fit")
    add("--bands", type=int, help="their number (default: from the sizes of snapshot and mask)")
    _camera(parser)
    _cube_output(parser)
    _wavelengths(parser, "for 28 bands, the standard camera's")
    _running(parser)


def _denoise(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="a cube: MATLAB, NumPy, HDF5, ENVI, TIFF, or a folder of images")
    _cube_output(parser)
    add(
        "--sigma",
        type=_amount,
        help="the noise's deviation in the file's units (default: estimated)",
    )
    add("--nodata", type=float, help="the value that marks no data (default: the file's)")
    _denoiser(parser)
    _layout(parser)
    _wavelengths(parser)
    _running(parser)


def _simulate(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True)
    snapshot = kinds.add_parser("snapshot", help="what a CASSI camera records")
    noise = kinds.add_parser("noise", help="Gaussian noise, and in case 2 also stripes")
    for kind, scale, sigma in (
        (snapshot, "an integer type's range, or 1", 0),
        (noise, "bands", 0.1),
    ):
        add = kind.add_argument
        add("input", type=Path, help="a clean cube")
        add("-o", "--output", type=Path, help=f"the result, as {_WRITTEN}")
        add("--truth", type=Path, help="also write the clean cube as it was prepared")
        add("--score", action="store_true", help="restore the result, and score that")
        add(
            "--scale",
            type=_scale,
            help=f"a number to divide by, or 'bands' to put each in [0, 1] (default: {scale})",
        )
        add("--shrink", type=_count, default=1, metavar="N", help="average blocks of NxN pixels")
        add("--last-bands", type=_count, metavar="C", help="keep only these")
        add(
            "--sigma",
            type=_amount,
            default=sigma,
            help=f"of the noise, after scaling (default: {sigma})",
        )
        add("--seed", type=int, default=0, help="of the noise (default: 0)")
        _layout(kind)
        _running(kind)
    _camera(snapshot)
    noise.add_argument("--case", type=int, choices=[1, 2], default=1, help="2 adds stripes")
    _denoiser(noise)


def _score(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="cube", help="the cube to score")
    add("truth", type=Path, help="the clean one")
    add(
        "--peak",
        type=_amount,
        help="for PSNR and SSIM (default: the truth's largest value, or 1 if that is 0.1 to 1)",
    )
    add("--picture", type=Path, help="draw both, their error and some spectra, as a .png or .jpg")
    _layout(parser)
    _layout(parser, "truth-", "truth")
    _wavelengths(parser)


def _train(parser: ArgumentParser) -> None:
    models = parser.add_subparsers(dest="model", required=True)
    dtlp = models.add_parser("dtlp", help="the reconstruction network")
    dplrtf = models.add_parser("dplrtf", help="the denoiser's two networks, one after the other")
    for model in (dtlp, dplrtf):
        add = model.add_argument
        add("-o", "--output", type=Path, required=True, help="the weights, as a .safetensors file")
        add("--data", type=Path, help="a folder of clean cubes (default: generated scenes)")
        add(
            "--recipe",
            choices=["paper", "shipped"],
            default="paper",
            help="sets the defaults below (default: paper)",
        )
        add("--steps", type=_count, help="for each network")
        add("--batch", type=_count, help="examples a step, over all processes")
        add("--learning-rate", type=_amount)
        add("--optimizer", choices=["adam", "muon"])
        add(
            "--schedule",
            choices=["paper", "cooldown"],
            help="cooldown falls to zero at the last step",
        )
        add("--patch", type=_count, nargs=2, metavar=("HEIGHT", "WIDTH"))
        add(
            "--set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="an argument of the model, such as phases=6",
        )
        add("--init", type=Path, help="weights to start from")
        add(
            "--precision",
            choices=["float32", "bfloat16"],
            default="float32",
            help="bfloat16 is mixed precision",
        )
        add("--seed", type=_count, default=0)
        add(
            "--time-limit",
            type=_amount,
            metavar="MINUTES",
            help="stop then; the same command resumes",
        )
        add(
            "--workers", type=_count, default=0, help="processes that make examples (default: none)"
        )
        _layout(model)
        _running(model)
    dtlp.add_argument("--bands", type=_count, help="of the camera (default: the data's, or 28)")
    dtlp.add_argument("--step", type=_count, default=2, help="pixels of shift a band (default: 2)")
    dtlp.add_argument(
        "--pool", type=_count, default=800, help="solved scenes for a warm model (default: 800)"
    )
    dplrtf.add_argument("--network", choices=["a", "b"], help="train only this one")


_COMMANDS = {
    "demo": (_demo, "send a generated scene through the camera and back"),
    "reconstruct": (_reconstruct, "recover a cube from a coded snapshot"),
    "denoise": (_denoise, "remove noise and stripes from a cube"),
    "simulate": (_simulate, "make a snapshot or a noisy cube from a clean one"),
    "score": (_score, "measure a cube against the truth"),
    "train": (_train, "train a model"),
    "info": (lambda parser: None, "show what was built and what will run"),
}


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="hsifast", description="Fast hyperspectral imaging.")
    root.add_argument("--version", action="version", version=f"hsifast {__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    for name, (add_options, summary) in _COMMANDS.items():
        add_options(commands.add_parser(name, help=summary, description=f"{summary.capitalize()}."))
    return root
