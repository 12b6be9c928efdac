"""A key's status, read from its models."""

import math

from grbf_service import config
from grbf_service.engine.monitor import Monitor
from grbf_stream.kernels import schedule
from grbf_stream.kernels.reference import SUSTAINED_SHARE
from grbf_stream.kernels.tail import beyond
from grbf_wire.replies import Stage, Status, Teaching


def status_of(monitor: Monitor) -> Status:
    models, life = monitor.models, monitor.life
    watch, density, names = models.watch.state, models.density.state, models.columns.names
    annealed = schedule.progress(density.clock, density.anneal)
    stage: Stage = "watching" if watch.is_watching else "learning" if annealed == 1.0 else "annealing"
    if watch.is_watching:
        ref = watch.reference
        typical, moving, spike = -ref.typical.item(0), -ref.typical.item(0) - ref.moving, ref.spike
        watched = {*ref.standard.columns.tolist(), *ref.standard.context_columns.tolist()}
    else:
        typical, moving, watched = -density.tail.middle, density.moving, set(range(len(names)))
        spike = beyond(density.tail.edge, density.tail.slope, density.alpha) + typical
    classifier, lessons, latest = models.classifier, models.watch.lessons.items(), life.latest or 0.0
    missing = watch.missing[: watch.features].tolist()
    mixtures = [density.mixture, watch.reference.mixture, *([classifier.state.slow] if classifier else [])]
    return Status(
        key=monitor.key,
        samples=life.samples,
        time=life.latest if life.is_timed else None,
        stage=stage,
        progress=models.watch.progress,
        sigma=math.sqrt(schedule.heat(annealed)),
        mu=density.mixture.coupling,
        neurons=sum(mixture.count for mixture in mixtures),
        features=list(names),
        unwatched=[name for j, name in enumerate(names) if j not in watched],
        missing={name: int(count) for name, count in zip(names, missing, strict=True) if count},
        classes=dict(zip(models.classes.labels, watch.labels_seen.tolist(), strict=True)),
        accuracy=models.outcomes.count(1) / len(models.outcomes) if models.outcomes else None,
        log_likelihood=moving,
        threshold=typical - SUSTAINED_SHARE * spike,
        level=monitor.level,
        odd_times=watch.clock.oddities,
        is_running=life.gate.is_running,
        is_muted=latest < life.episodes.muted_until,
        is_frozen=latest < life.gate.frozen_until,
        unmatched=config.unmatched(models.settings, names),
        teachings=[Teaching(number, lesson.name, lesson.is_fault, lesson.draw.seen) for number, lesson in lessons],
    )
