"""The `gpuhet` command: arguments in, messages out."""

import argparse
import atexit
import errno
import gc
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import gpuhet
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.settings import IMAGE_OPTIONS, LIST_KINDS, OPTIONS, SINGULAR, Settings

DONE, FAILED, BAD_INPUT, SOME_FIELDS_FAILED, INTERRUPTED = 0, 1, 2, 3, 130

SOURCE_HELP = "a folder of images, a file list, cell tables, an experiment.toml or results"
GC_ALLOCATIONS = 100_000  # between collections; Python's own figure is 700 to 2,000
RESUMING = "What was finished is kept: the same command resumes from there."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            flags = [_flag(SINGULAR.get(name, name)) for name in OPTIONS]
            message += "." + did_you_mean(message.split()[2].partition("=")[0], flags)
        self.exit(BAD_INPUT, f"gpuhet: error: {message}\nSee '{self.prog} --help'.\n")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _add_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Add settings as options. Those not given stay unset, so that a TOML file's values hold."""
    for name in names:
        option, default = OPTIONS[name], getattr(Settings, name)
        how: dict[str, Any] = {"metavar": option.kind.upper().rstrip("S")}
        words = option.help
        if option.kind == "flag":
            how = {"action": argparse.BooleanOptionalAction}
            words += " (default: yes)" * default
        elif option.kind in ("int", "float"):
            how = {"type": int if option.kind == "int" else float, "metavar": "N"}
        elif option.kind in LIST_KINDS:
            how["action"] = "append"
            words += "; may be repeated"
        if option.choices:
            how["metavar"] = "{" + ",".join(option.choices) + "}"
        if option.kind in ("text", "int") and default is not None:
            words += f" (default: {default})"
        flags = dict.fromkeys(map(_flag, (SINGULAR.get(name, name), name)))
        parser.add_argument(*flags, dest=name, default=argparse.SUPPRESS, help=words, **how)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuhet",
        description="Cell states, effects, S3 scores and subtypes, from images or cell tables.",
        epilog="Exit status: 0 done, 2 bad input or usage, 3 done but some fields were unreadable.",
    )
    parser.add_argument("--version", action="version", version=f"gpuhet {gpuhet.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "simulate a panel, analyse it, and say where the report is")
    demo.add_argument("--out", default="gpuhet-demo", help="the folder (default: gpuhet-demo)")
    _add_options(demo, ["seed", "device", "workers", "progress"])

    simulate = command("simulate", "write the files of a simulated study, to practise on")
    simulate.add_argument("study", choices=("screen", "cohort", "panel"))
    simulate.add_argument("folder", metavar="DIR", help="the folder to write in")
    _add_options(simulate, ["seed"])

    init = command("init", "show what was found, and write an experiment.toml to edit")
    init.add_argument("source", nargs="+", metavar="SOURCE", help="images or cell tables")
    init.add_argument("--out", default="experiment.toml", help="the file or folder to write in")
    _add_options(init, [name for name in OPTIONS if name != "out"])

    preview = command("preview", "draw outlines on a few fields, before a long run")
    preview.add_argument("source", metavar="SOURCE", help="images, or an experiment.toml")
    preview.add_argument("--out", default="preview.png", help="the picture (default: preview.png)")
    preview.add_argument("--fields", type=int, default=6, metavar="N", help="how many (default: 6)")
    segmenting = IMAGE_OPTIONS[: IMAGE_OPTIONS.index("features")]
    _add_options(preview, ["platemap", "population", *segmenting, "device", "workers"])

    run = command("run", "analyse images or a cell table; run it again to resume or update")
    run.add_argument("source", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    _add_options(run, OPTIONS)
    unset = "put a saved setting back to its default; may be repeated"
    run.add_argument("--unset", action="append", default=[], metavar="SETTING", help=unset)

    report = command("report", "draw the report again")
    report.add_argument("results", metavar="DIR", help="a results folder")

    export = command("export", "save the cells with their states and subpopulations as one table")
    export.add_argument("results", metavar="DIR", help="a results folder")
    export.add_argument("path", metavar="FILE", help="a .parquet, .csv or .h5ad file to write")
    export.add_argument("--raw", action="store_true", help="the values before normalisation")
    export.add_argument("--excluded", action="store_true", help="the cells left out too")

    info = command("info", "show the devices and libraries")
    info.add_argument("--check", action="store_true", help="compare the GPU with the CPU")
    return parser


def _execute(command: str, arguments: dict[str, Any]) -> int:
    match command:
        case "run" | "demo":
            from gpuhet.report.summary import summary

            results = (gpuhet.run if command == "run" else gpuhet.demo)(**arguments)
            print(*summary(results), sep="\n")
            report = results.path / "report.html"
            print(f"Report: {report}" if report.exists() else f"Results: {results.path}")
            if failed := int((results.fields["status"] == "failed").sum()):
                table = results.path / "fields.csv"
                print(f"gpuhet: {failed:,} of the fields failed. See {table}.", file=sys.stderr)
                return SOME_FIELDS_FAILED
        case "simulate":
            getattr(gpuhet, f"simulate_{arguments.pop('study')}")(**arguments)
            print(f"Simulated: {arguments['folder']}")
        case "init":
            print(gpuhet.init(**arguments))
        case "preview":
            print(f"Outlines: {gpuhet.preview(**arguments)}")
        case "report":
            print(f"Report: {gpuhet.write_report(**arguments)}")
        case "export":
            print(f"Cells: {gpuhet.export_cells(**arguments)}")
        case "info":
            print(gpuhet.info())
            if arguments["check"]:
                checks = gpuhet.check_gpu()
                print(checks.to_string())
                return DONE if checks["agrees"].all() else FAILED
    return DONE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = vars(_parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"]))
    command = arguments.pop("command")
    unset = (name.lstrip("-").replace("-", "_") for name in arguments.pop("unset", ()))
    arguments = dict.fromkeys(unset) | arguments
    resuming = f" {RESUMING}" if command == "run" else ""
    if argv is None:  # a scheduler's request to stop ends the job as cleanly as Ctrl-C
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Collections would spend a second on the objects of the libraries, which are never freed.
        gc.set_threshold(GC_ALLOCATIONS)
        atexit.register(gc.freeze)
        # A name that the terminal cannot show must not end a finished job in an error.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return _execute(command, arguments)
    except InputError as error:
        message, status = f"error: {error}", BAD_INPUT
    except KeyboardInterrupt:
        message, status = f"interrupted.{resuming}", INTERRUPTED
    except MemoryError:
        message, status = f"error: out of memory. Try fewer --workers.{resuming}", FAILED
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message, status = f"error: the disk is full ({error.strerror}).{resuming}", FAILED
        else:
            message, status = f"error: {error}", BAD_INPUT
    print(f"gpuhet: {message}", file=sys.stderr)
    return status
