"""Train one method on a stream and score it on test. Needs no Ray. Repeat it to resume."""

import argparse

from orchestrator import cli
from orchestrator.errors import BadInput, whole_number
from orchestrator.stopping import Stop


def parse_arguments() -> argparse.Namespace:
    parser = cli.make_parser("run", __doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--method", metavar="NAME", help="such as delta, tae, er or icarl")
    what.add_argument(
        "--config", metavar="RECORD", help="take the method and config of a record.json"
    )
    parser.add_argument("--stream", required=True, metavar="DIR", help="made by orchestrator.build")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run's folder")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    parser.add_argument(
        "--first-tasks", type=int, metavar="K", help="end after K tasks (default: all of them)"
    )
    cli.add_code_option(parser)
    cli.add_training_options(parser)
    return parser.parse_args()


def main(stop: Stop) -> int:
    arguments = parse_arguments()

    from orchestrator.runs.backbones import check_configs, suited_defaults
    from orchestrator.runs.code import source_hashes
    from orchestrator.runs.device import choose_device
    from orchestrator.runs.final import run_final
    from orchestrator.runs.own import load_method, recorded_method
    from orchestrator.runs.run import RunOptions
    from orchestrator.runs.settings import first_defaults, make_config
    from orchestrator.runs.spec import RunSpec
    from orchestrator.store.location import Location
    from orchestrator.store.record import LOG, RECORD, read_record
    from orchestrator.streams.stream import Stream

    if arguments.config:
        file = Location.of(arguments.config)
        model = read_record(file if file.is_file() else file / RECORD)
        if model is None:
            raise BadInput(f"{file} is not a readable {RECORD}.")
        method = recorded_method(model.method, model.config, arguments.code)
        values = first_defaults(method) | model.config
    else:
        method, values = load_method(arguments.method, arguments.code), {}
    values |= dict(arguments.set)
    make_config(method, values)  # A mistake in these is told before one in the stream.
    stream, out = Stream.open(Location.of(arguments.stream)), Location.of(arguments.out)
    config = make_config(method, suited_defaults(method, stream.manifest.image_size) | values)
    check_configs([config], stream.manifest.image_size)
    all_tasks = len(stream.manifest.task_sizes)
    if arguments.first_tasks is not None:
        whole_number("--first-tasks", arguments.first_tasks, 1, all_tasks)
    spec = RunSpec(
        method=method,
        config=config,
        seed=whole_number("seed", arguments.seed, 0, 2**32 - 1),
        stream=stream.manifest,
        split="test",
        code=source_hashes(method, [config.backbone]),
        task_limit=arguments.first_tasks,
    )
    options = RunOptions(
        device=choose_device(),
        save_seconds=arguments.save_every,
        accept_changed_code=arguments.accept_changed_code,
        should_stop=stop.requested,
        say=cli.say,
    )
    record = run_final(spec, stream, out, options, stop)
    if record.status != "completed":
        cli.say(f"The run {record.status}: {record.error}. Its log is {out / LOG}")
        return 1
    per_class = f", mean per class {record.score('mean_class_accuracy'):.2f}%"
    part = f" on the first {record.tasks} of {all_tasks} tasks" * (record.tasks < all_tasks)
    cli.say(
        f"Test accuracy{part}{' (QUICK)' * record.quick}: final {record.final_accuracy:.2f}%, "
        f"incremental {record.incremental_accuracy:.2f}%{per_class * record.scored_unevenly}. "
        f"The record is {out / RECORD}"
    )
    return 0


if __name__ == "__main__":
    cli.execute(main)
