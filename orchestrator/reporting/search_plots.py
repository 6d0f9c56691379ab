"""The figures of a search."""

import math
from dataclasses import replace

from orchestrator.errors import is_number
from orchestrator.reporting.charts import BEHIND, FAINT, Axis, Chart, Series, Style
from orchestrator.reporting.importance import importances
from orchestrator.reporting.names import METRIC_NAMES, in_percent, slug
from orchestrator.reporting.plots import TASKS, chance_by_task, score_axis
from orchestrator.reporting.ties import Ranking
from orchestrator.reporting.training import training_charts
from orchestrator.store.metrics import by_task
from orchestrator.store.parts import Part, Row, value_text

NAMED_CURVES, DRAWN_CURVES = 5, 100


def search_charts(part: Part, ranking: Ranking, with_importance: bool) -> list[Chart]:
    summary = part.summary
    started = [row for _, row in ranking.order if row.record and row.record.accuracies]
    named = [
        (f"trial {row.number}", row, Style.numbered(place))
        for place, row in enumerate(started[:NAMED_CURVES])
    ]
    charts = [_by_task(started, ranking.metric)] if started else []
    if ranking.scores:
        charts += [_against(part, ranking, name) for name in summary.searched]
        charts += [_importance(ranking, summary.quick)] if with_importance else []
    sweep = summary.name.replace("/", " ")
    return [
        replace(chart, name=slug(f"search {sweep} {chart.name}"))
        for chart in (*charts, *training_charts(named))
        if chart.series
    ]


def _by_task(rows: list[Row], metric: str) -> Chart:
    metric = metric if in_percent(metric) else "final_accuracy"
    records = {row: row.record for row in rows[:DRAWN_CURVES] if row.record}
    named, others = [], []
    for place, (row, record) in enumerate(records.items()):
        scores = [math.nan if one is None else one for one in by_task(record, metric)]
        tasks, label = range(1, len(scores) + 1), f"trial {row.number}"
        if place < NAMED_CURVES:
            named.append(Series(label, tasks, scores, Style.numbered(place)).known())
        else:
            others.append(
                Series("Others", tasks, scores, FAINT, tips=[label] * len(scores)).known()
            )
    first, what = records[rows[0]], METRIC_NAMES[metric]
    series = [one for one in (*others, *named) if one.x]
    chance = metric not in ("forgetting", "incremental_accuracy") and bool(series)
    return Chart(
        "trials by task",
        f"Each trial's {what} by task, with the first seed."
        + f" The first {DRAWN_CURVES} trials." * (len(rows) > DRAWN_CURVES),
        TASKS,
        score_axis(what, first),
        series + [chance_by_task(first, first.tasks)] * chance,
    )


def _against(part: Part, ranking: Ranking, name: str) -> Chart:
    winner, *others = ranking.scores
    values = {row: row.settings.get(name) for row in ranking.scores}
    if all(map(is_number, values.values())):
        summary = part.summary
        log = name in summary.log_scaled or summary.space.get(name, "").startswith("log-uniform")
        axis, places = Axis(name, log=log), {row: row.settings[name] for row in values}
    else:
        names = sorted(set(map(value_text, values.values())))
        axis = Axis(name, names=names)
        places = {row: names.index(value_text(value)) for row, value in values.items()}
    kinds = {
        "Behind": ([row for row in others if row not in ranking.tied], BEHIND),
        "Tied": (list(ranking.tied), Style.numbered(0)),
        "Winner": ([winner], Style.numbered(1)),
    }
    what = METRIC_NAMES[ranking.metric]
    return Chart(
        f"score against {name}",
        f"The trials' {what} against {name}.",
        axis,
        score_axis(what, winner.seeds[0], in_percent(ranking.metric), from_zero=False),
        [
            Series(
                kind,
                [places[row] for row in rows],
                [ranking.scores[row] for row in rows],
                style,
                "points",
                tips=[f"trial {row.number}" for row in rows],
            )
            for kind, (rows, style) in kinds.items()
            if rows
        ],
    )


def _importance(ranking: Ranking, quick: bool) -> Chart:
    shares = importances([row.settings for row in ranking.scores], list(ranking.scores.values()))
    names = sorted(shares, key=lambda name: -shares[name])
    series = Series(
        "", [shares[name] for name in names], range(len(names)), Style.numbered(0), "points"
    )
    return Chart(
        "importance",
        f"Importance, by a random forest on {len(ranking.scores):,} trials; rough below 20.",
        Axis("Share of the explained variance" + ", QUICK run" * quick, from_zero=True),
        Axis("Setting", names=names),
        [series] if shares else [],
    )
