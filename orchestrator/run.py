"""Train one method on a stream and score it on test. Needs no Ray. Repeat it to resume."""

import argparse

from orchestrator import cli
from orchestrator.startup import heavy_imports
from orchestrator.stopping import Stop


def parse_arguments() -> argparse.Namespace:
    parser = cli.make_parser("run", __doc__)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--method", metavar="NAME", help="such as delta, tae, er or icarl")
    what.add_argument(
        "--config", metavar="RECORD", help="take the method and config of a record.json"
    )
    parser.add_argument(
        "--from",
        dest="parent",
        metavar="RUN",
        help="go on from this run with new classes; of a sweep, --method and --seed choose one",
    )
    parser.add_argument("--stream", required=True, metavar="DIR", help="made by orchestrator.build")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run's folder")
    parser.add_argument("--seed", type=int, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--first-tasks",
        type=int,
        metavar="K",
        help="end after the stream's first K tasks (default: all)",
    )
    parser.add_argument(
        "--old-stream",
        action="append",
        default=[],
        metavar="DIR",
        help="with --from: a stream that the model has learnt, if it has moved; may be repeated",
    )
    cli.add_code_option(parser)
    cli.add_training_options(parser)
    return parser.parse_args()


def main(stop: Stop) -> int:
    arguments = parse_arguments()

    with heavy_imports():
        from orchestrator.runs.device import choose_device
        from orchestrator.runs.final import Order, run_final
        from orchestrator.runs.run import RunOptions
        from orchestrator.runs.tensorboard import log_latest_task
        from orchestrator.store.location import Location
        from orchestrator.store.record import LOG, RECORD

    order = Order(
        stream=arguments.stream,
        method=arguments.method,
        config=arguments.config,
        parent=arguments.parent,
        old_streams=arguments.old_stream,
        settings=dict(arguments.set),
        seed=arguments.seed,
        first_tasks=arguments.first_tasks,
        code=arguments.code,
    )
    options = RunOptions(
        device=choose_device(),
        save_seconds=arguments.save_every,
        accept_changed_code=arguments.accept_changed_code,
        evaluate_every=arguments.evaluate_every,
        keep_models=arguments.keep_models,
        should_stop=stop.requested,
        say=cli.say,
        after_task=log_latest_task,
    )
    out = Location.of(arguments.out)
    record = run_final(order, out, options, stop.deferred)
    if record.status != "completed":
        cli.say(f"The run {record.status}: {record.error}. Its log is {out / LOG}")
        return 1
    per_class = f", mean per class {record.score('mean_class_accuracy'):.2f}%"
    all_tasks = len(record.stream["task_sizes"])
    part = f" on the first {record.tasks} of {all_tasks} tasks" * (record.tasks < all_tasks)
    if record.parent and (
        unscored := record.scored_counts[: len(record.class_correct[-1])].count(0)
    ):
        part += f", without the {unscored} classes that have no test images"
    cli.say(
        f"Test accuracy{part}{' (QUICK)' * record.quick}: final {record.final_accuracy:.2f}%, "
        f"incremental {record.incremental_accuracy:.2f}%{per_class * record.scored_unevenly}. "
        f"The record is {out / RECORD}"
    )
    return 0


if __name__ == "__main__":
    cli.execute(main)
