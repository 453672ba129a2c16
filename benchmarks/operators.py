"""Times forward and backward of each operator beside eager PyTorch, torch.compile and
pytorch-metric-learning, and prints a Markdown table with peak memory."""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import re
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import torch
from operator_cases import CPU_CASES, GPU_CASES, Case

import clstance_ext

OURS, EAGER, COMPILED, GRAPHS = "clstance", "eager", "compiled", "compiled with CUDA graphs"
LIBRARY = "pytorch-metric-learning"
# How many, and each one's seconds. A CPU's speed wanders far more than a GPU's.
ROUNDS = {"cuda": (5, 0.02), "cpu": (15, 0.1)}
# Past the first, CUDA graphs would pin gigabytes to save launches that are already hidden.
# Past the second, the rivals' pair matrices do not fit in 80 GB.
MOST_PAIRS_FOR_GRAPHS, MOST_PAIRS_FOR_RIVALS = 2**29, 2**31


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@functools.cache
def steps_of(case: Case, device: str, rivals: bool) -> dict:
    """For each contender, a function that runs forward and backward and returns the gradients."""
    problem = case.build(device)
    incoming = [torch.ones_like(out) for out in as_tuple(problem.ours(*problem.leaves))]

    def step(function, *constants):
        outputs = as_tuple(function(*problem.leaves, *constants))
        return torch.autograd.grad(outputs, problem.leaves, incoming)

    def graph_step(function):
        torch.compiler.cudagraph_mark_step_begin()
        return step(function, *problem.constants)

    steps = {OURS: functools.partial(step, problem.ours)}
    if not rivals or case.pairs > MOST_PAIRS_FOR_RIVALS:
        return steps
    compile_plain = functools.partial(torch.compile, problem.plain, fullgraph=True, dynamic=False)
    torch.compiler.config.recompile_limit = 64
    warnings.filterwarnings("ignore", "TensorFloat32")  # neither side is allowed it
    steps[EAGER] = functools.partial(step, problem.plain, *problem.constants)
    steps[COMPILED] = functools.partial(step, compile_plain(), *problem.constants)
    if device == "cuda" and case.pairs <= MOST_PAIRS_FOR_GRAPHS:
        steps[GRAPHS] = functools.partial(graph_step, compile_plain(mode="reduce-overhead"))
    if problem.library:
        steps[LIBRARY] = functools.partial(step, problem.library)
    return steps


def warm_up(case: Case, device: str, rivals: bool) -> None:
    steps = steps_of(case, device, rivals)
    for name in steps.keys() & {COMPILED, GRAPHS}:
        for _ in range(3):
            steps[name]()
    torch.cuda.empty_cache()


def disagreements(steps: dict) -> dict:
    """The rivals whose first gradient is far from ours, and by what share of its length."""
    ours = steps[OURS]()[0].float()
    rivals = steps.keys() & {EAGER, COMPILED, GRAPHS}
    shares = {name: float((steps[name]()[0] - ours).norm() / ours.norm()) for name in rivals}
    # In half precision, rounding moves some hinges and maxima to the other side.
    return {name: share for name, share in shares.items() if not share <= 0.2}


def seconds_per_step(step, repeats: int, device: str) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    synchronize()
    return (time.perf_counter() - start) / repeats


def peak_bytes(step, device: str) -> int:
    """The most memory that one step holds, beyond its inputs and their gradients."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        gradients = step()
        peak = torch.cuda.max_memory_allocated() - before
    else:
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            gradients = step()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        peak = max(itertools.accumulate(e.nbytes() for e in events if e.name() == "[memory]"))
    return max(0, peak - sum(gradient.nbytes for gradient in gradients))


def measure(case: Case, device: str, rivals: bool) -> dict:
    """Contenders take turns, so that a change in the machine's speed meets all of them."""
    steps = steps_of(case, device, rivals)
    repeats, times = {}, {name: [] for name in steps}
    rounds, round_seconds = ROUNDS[device]
    for name, step in steps.items():
        step()
        repeats[name] = 1 + int(round_seconds / seconds_per_step(step, 2, device))
    for _, (name, step) in itertools.product(range(rounds), steps.items()):
        times[name].append(seconds_per_step(step, repeats[name], device))
    row = {
        "name": case.name,
        "plot": [case.operator.__name__, case.sizes[0]] if case.plotted else None,
        "disagreements": disagreements(steps),
        "seconds": {name: statistics.median(each) for name, each in times.items()},
        "bytes": {name: peak_bytes(steps[name], device) for name in steps.keys() - {GRAPHS}},
    }
    torch.cuda.empty_cache()
    return row


def measure_all(cases: list[Case], device: str, rivals: bool):
    """Processes compile their cases side by side, and then time them one at a time."""
    count = min(len(cases), os.cpu_count() or 1) if rivals else 1
    if count > 1:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, context) for _ in range(count)]
    jobs = list(zip(itertools.cycle(workers), cases))
    wait([worker.submit(warm_up, case, device, rivals) for worker, case in jobs])
    for worker, case in jobs:
        try:
            row = worker.submit(measure, case, device, rivals).result()
        except Exception as error:
            print(f"| {case.name} | failed: {error!r:.200} | | | | |", flush=True)
            continue
        if GRAPHS in row["seconds"]:
            row["seconds"]["compiled without CUDA graphs"] = row["seconds"][COMPILED]
            row["seconds"][COMPILED] = min(row["seconds"][name] for name in (COMPILED, GRAPHS))
        yield row


def table_line(row: dict) -> str:
    def cell(name):
        if name not in row["seconds"]:
            return ""
        seconds, megabytes = row["seconds"][name], row["bytes"][name] / 1e6
        taken = f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
        return f"{taken}, {megabytes:,.{1 if megabytes < 10 else 0}f} MB"

    rivals = [row["seconds"][name] for name in (EAGER, COMPILED) if name in row["seconds"]]
    ratio = f"{min(rivals) / row['seconds'][OURS]:.1f}×" if rivals else ""
    for name, share in row["disagreements"].items():
        ratio += f" ({name} differs by {share:.0%})"
    cells = [row["name"].replace(" x ", " × "), ratio, *map(cell, (OURS, COMPILED, EAGER, LIBRARY))]
    return "| " + " | ".join(cells) + " |"


def plot(rows: list[dict], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    measures = [("seconds", 1e3, "forward and backward, ms"), ("bytes", 1e-6, "peak memory, MB")]
    panels = itertools.product(measures, ["alignment", "supcon"])
    for axes, ((key, unit, label), operator) in zip(
        figure.subplots(2, 2).flat, panels, strict=True
    ):
        chosen = [row for row in rows if row["plot"] and row["plot"][0] == operator]
        for name in (OURS, COMPILED, EAGER, LIBRARY):
            points = [(row["plot"][1], row[key][name] * unit) for row in chosen if name in row[key]]
            if points:
                axes.loglog(*zip(*sorted(points), strict=True), marker="o", label=name)
        axes.set(title=f"{operator}_loss", xlabel="rows in the batch", ylabel=label)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument("--rows", default="", help="a regular expression for the rows' names")
    parser.add_argument("--ours-only", action="store_true", help="skip the rivals")
    parser.add_argument("--plot", type=Path, help="draw time and memory against batch size")
    parser.add_argument("--json", type=Path, help="save every figure")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    cases = [c for c in (GPU_CASES if on_gpu else CPU_CASES) if re.search(options.rows, c.name)]
    if not cases:
        parser.error(f"no row's name matches {options.rows!r}")

    os.environ["CLSTANCE_REQUIRE_KERNELS"] = "1"
    os.environ["KINETO_LOG_LEVEL"] = "6"  # or the memory profiler prints between the rows
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    title = f"{hardware}, torch {torch.__version__}"
    print(f"{title}; kernels {clstance_ext.status()}\n")
    print(f"| Operator, size and type | Speed-up | {OURS} | Compiled | Eager | {LIBRARY} |")
    print("|---|--:|--:|--:|--:|--:|")
    rows = []
    for row in measure_all(cases, options.device, not options.ours_only):
        rows.append(row)
        print(table_line(row), flush=True)
        if options.json:
            options.json.write_text(json.dumps({"title": title, "rows": rows}, indent=1))
    if options.plot:
        plot(rows, title, options.plot)
    if len(rows) < len(cases) or any(row["disagreements"] for row in rows):
        raise SystemExit("Some rows failed, or their contenders computed different gradients.")


if __name__ == "__main__":
    main()
