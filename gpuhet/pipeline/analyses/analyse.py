"""Do the analyses that are due. Some run side by side, and so compile side by side too."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from threading import Event
from typing import Any

from threadpoolctl import threadpool_limits

from gpuhet.backend.card import on_this_card
from gpuhet.backend.threads import thread_count
from gpuhet.pipeline.analyses.choice import chosen_analyses
from gpuhet.pipeline.analyses.memory import KeptAnalyses
from gpuhet.pipeline.analyses.order import ANALYSES, Analysis
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.progress import OnProgress, Progress
from gpuhet.settings import Settings


def analyse(study: Study, cells_key: str, memory: KeptAnalyses, progress: Progress) -> None:
    """Enter each analysis in `memory`, whose parts are the study's answers."""
    listeners: dict[str, OnProgress] = {}  # an analysis is heard only once it is being waited for
    started: dict[str, Callable[[], Any]] = {}
    ended = Event()
    chosen = {"", *chosen_analyses(study, memory.notes)}

    def inputs(analysis: Analysis) -> Any:
        if analysis.part_of not in chosen:
            return "left out"
        # The order of the markers is part of a question, so a mapping is keyed as its items.
        asked = [getattr(study.questions, name) for name in analysis.questions]
        asked = [list(one.items()) if isinstance(one, dict) else one for one in asked]
        before = [memory.key(name) for name in analysis.after]
        options = study.options(*analysis.settings)
        return cells_key, study.device, options, asked, before, analysis.inputs(study)

    def compute(analysis: Analysis) -> Any:
        def report(share: float) -> None:
            if ended.is_set():  # by an error or Ctrl-C, which should not wait for this analysis
                raise CancelledError
            if analysis.name in listeners:
                listeners[analysis.name](share)

        if analysis.part_of not in chosen:
            return None
        options = study.options(*analysis.settings)
        if options.get("transform") == "asinh":  # all analyses share one scale
            options["cofactor"] = study.scale["cofactor"].to_dict()
        return analysis.function(study, options, report)

    def finish(analysis: Analysis) -> Any:
        with progress.stage(analysis.doing if analysis.part_of in chosen else "") as report:
            listeners[analysis.name] = report
            return started.get(analysis.name, partial(compute, analysis))()

    def is_due(analysis: Analysis) -> bool:
        """Whether it can start aside now. With a large table, the memory would add up."""
        if not analysis.aside or analysis.name in started or unfinished & {*analysis.after}:
            return False
        return not memory.holds(analysis.name, inputs(analysis)) and study.draw.is_whole

    # The analyses share out the cores themselves, and BLAS's idle threads would spin on them.
    with threadpool_limits(1), ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(thread_name_prefix="gpuhet-analyses"))
        stack.callback(ended.set)
        for place, current in enumerate(ANALYSES, 1):
            memory.answer(current.name, inputs(current), partial(finish, current), current.gives)
            unfinished = {analysis.name for analysis in ANALYSES[place:]}
            for analysis in filter(is_due, ANALYSES[place:]) if thread_count() > 1 else ():
                future = pool.submit(copy_context().run, on_this_card(compute), analysis)
                started[analysis.name] = future.result


def check_libraries(settings: Settings, device: str) -> None:
    """Refuse at the start what would otherwise fail after hours of measuring."""
    if settings.kmeans != "batched":
        from gpuhet.analysis.kmeans import check_kmeans_method

        check_kmeans_method(settings.kmeans)
    if device == "cuda":
        from gpuhet.backend.programs import jax_device

        jax_device(device)
