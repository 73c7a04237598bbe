"""The loop over a network's training steps, with its validations and checkpoints."""

import functools
import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from tqdm.auto import tqdm

from wavejax.errors import DivergenceError, InputError
from wavejax.training import checkpoints, checks, devices, interruptions
from wavejax.training.initialization import WeightInitializer
from wavejax.training.input_pipeline import InputPipeline
from wavejax.training.step import State, StepContext, StepRunner, init_state
from wavejax.training.trainer import Trainer

log = logging.getLogger(__name__)

MAX_CHECKPOINT_INTERVAL_SECONDS = 600
"""A checkpoint is written after each validation, and between them when this long has passed."""

MIN_CHECKPOINT_INTERVAL_SECONDS = 10
"""A validation that follows a checkpoint by less than this gets none."""

_CHECKPOINT_REQUEST = 1  # Any larger `control_request` is the number of a signal.
_INIT_SAMPLE_PIXELS = 5000 * 32 * 32
_MAX_REPEATED_BATCH_SIZE = 4096


class GradientTrainer(Trainer):
    """Trains a network by gradient descent, from its newest checkpoint if it has one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        run, config = self.run, self.run.config
        self._data = run.task.get_training_data(self.dataset)
        example_count, batch_size = len(self._data.indices), config.train.batch_size
        if batch_size > max(example_count, _MAX_REPEATED_BATCH_SIZE):
            raise InputError(
                f"train.batch_size={batch_size:,} exceeds the {example_count:,} training images."
            )
        self._devices = devices.Devices.for_batch(batch_size)
        self._context = StepContext.from_config(
            config, run.model, run.task, run.preprocessing, example_count
        )
        sample = self._sample_images() if hasattr(run.model, "init_from_images") else None
        self._state = checks.check_model(config, self._context, self._devices, sample)
        if not self.directory.has_checkpoint:
            initializer = self.initializer or WeightInitializer(config)
            state = jax.device_get(init_state(self._context, np.int32(config.seed), sample))
            variables = initializer.load_variables(run.model, state.variables, self.dataset)
            self._state = state._replace(variables=variables)
        self._step, self._total_steps = 0, int(self._context.optimizer.total_steps)
        self._writer = self.exit_stack.enter_context(ThreadPoolExecutor(1))
        self._pending_write: Future[None] | None = None

    def fit(self) -> dict[str, Any]:
        """Runs the remaining steps. The last checkpoint may still be in flight on return."""
        with devices.synchronize_failures():
            self._restore_checkpoint()
        self.run.variables, kind = self._state.variables, jax.local_devices()[0].device_kind
        parameter_count = f"{self.run.parameter_count:,}"
        log.info("%s parameters; %d device(s): %s", parameter_count, self._devices.count, kind)
        # A state on the host has another type than the step's result, and would compile again.
        self._state = self._devices.replicate(self._state)
        self._runner = StepRunner(self._context, self._devices)
        self._pipeline = InputPipeline(
            self._data, self._devices, self.run.config.seed, self._context.batch_size
        )
        self.open_progress_bar(total=self._total_steps, initial=self._step, unit="step")
        interval, control_request = self._context.validation_interval, 0
        with interruptions.defer_signals() as signals:
            while self._step < self._total_steps and control_request <= _CHECKPOINT_REQUEST:
                start_time, start = time.monotonic(), self._step
                stop = min(self._total_steps, (start // interval + 1) * interval)
                control_request = self._run_steps(stop, signals)
                if self._step == stop:
                    self._validate((time.monotonic() - start_time) / (stop - start))
                # A scanned run may take less time than a few checkpoints would.
                is_first = not (self._pending_write or self._pipeline.resident)
                is_last = self._step == self._total_steps
                self._save_checkpoint(bool(control_request) or is_first or is_last)
            if control_request > _CHECKPOINT_REQUEST or (signals and jax.process_count() == 1):
                devices.run_on_writer(self.save)
                log.info("Stopped. Rerun the command to resume from step %d", self._step)
                raise interruptions.make_exit_exception(max([control_request, *signals]))
        seconds = self._rows[-1]["train_seconds"] if self._rows else self._get_elapsed_seconds()
        return {
            "epochs": self._get_epoch(self._step),
            "steps": self._step,
            "train_seconds": seconds,
        }

    def save(self) -> None:
        """Waits for the checkpoint in flight, and raises its error if it failed."""
        if self._pending_write:
            self._pending_write.result()

    def _sample_images(self) -> np.ndarray:
        """Returns evenly spaced training images. Their count does not depend on the split."""
        count = max(1, _INIT_SAMPLE_PIXELS // math.prod(self._data.images.shape[1:3]))
        indices = self._data.indices
        return self._data.images[indices[np.arange(count) * len(indices) // count]]

    def _restore_checkpoint(self) -> None:
        """Reads the newest checkpoint, if there is one, and the metrics up to its step."""
        rows, seconds = self.directory.read_metrics(), 0.0
        if self.directory.has_checkpoint:
            self._state, seconds = checkpoints.restore_state(
                self.directory.checkpoints, self._state
            )
            self._step = int(self._state.step)
            log.info("Resuming at step %d of %d", self._step, self._total_steps)
        self._rows = [row for row in rows if row["step"] <= self._step]
        self._checkpoint_time = time.monotonic()
        self._start_time = self._checkpoint_time - seconds

    def _run_steps(self, stop: int, signals: list[int]) -> int:
        """Runs until step `stop` or a control request, and returns the largest request.

        A report is read while the next dispatch runs, so the device does not wait for the host.
        """
        resident, pending, control_request = self._pipeline.resident, [], 0
        runner = self._runner
        dispatch = functools.partial(runner.scan_steps, resident) if resident else runner.run_step
        for inputs, step_count in self._pipeline.iterate_inputs(self._step, stop):
            is_due = time.monotonic() - self._checkpoint_time > MAX_CHECKPOINT_INTERVAL_SECONDS
            request = signals[0] if signals else _CHECKPOINT_REQUEST * is_due
            inputs = inputs._replace(control_request=self._devices.broadcast(request))
            self._state, report = dispatch(self._state, inputs)
            report.copy_to_host_async()
            self._step += step_count
            pending.append((self._step, report))
            if len(pending) > 1 and (control_request := self._read_report(*pending.pop(0))):
                break
        return max(control_request, self._read_report(*pending.pop()))

    def _read_report(self, step: int, report: Array) -> int:
        """Shows the progress up to `step`, and returns the report's control request."""
        loss, self._learning_rate, control_request = np.asarray(report).tolist()
        self._check_finite(math.isfinite(loss))
        self.bar.set_description(self._format_epoch(step), refresh=False)
        self.bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self.report_progress(step)
        return int(control_request)

    def _check_finite(self, is_finite: bool) -> None:
        if not is_finite:
            self.save()
            step = checkpoints.find_latest_step(self.directory.checkpoints)
            note = "" if step is None else f" The checkpoint of step {step} is kept."
            raise DivergenceError(
                f"The loss became non-finite by step {self._step}. "
                f"Lower train.learning_rate, or set train.warmup_steps.{note}"
            )

    def _validate(self, seconds_per_step: float) -> None:
        """Scores the validation split, logs the epoch and appends its row of metrics."""
        self.run.variables, metric = self._state.variables, self.run.task.metrics[0]
        step_count = (self._step - 1) % self._context.validation_interval + 1
        train_loss, train_metric = (np.asarray(self._state.sums) / step_count).tolist()
        row: dict[str, Any] = {"epoch": self._get_epoch(self._step), "step": self._step}
        row |= {"train_loss": train_loss, f"train_{metric.name}": train_metric}
        split = "validation" if "validation" in self.splits else "train"
        if split == "validation":
            self.evaluate(split)
            row |= self.summarize(split, [metric])
            self._check_finite(math.isfinite(row["validation_loss"]))
        log.info(
            "%s: loss %.4f, %s %s %s, %.0f images/s, %s left",
            *(self._format_epoch(self._step), train_loss, split, metric.label),
            metric.format_value(row[f"{split}_{metric.name}"]),
            self._context.batch_size / seconds_per_step,
            tqdm.format_interval(seconds_per_step * (self._total_steps - self._step)),
        )
        row |= {"learning_rate": self._learning_rate, "train_seconds": self._get_elapsed_seconds()}
        self._rows.append(row)

    def _save_checkpoint(self, is_required: bool) -> None:
        """Starts writing a checkpoint in the background, unless the last one is recent."""
        is_due = time.monotonic() - self._checkpoint_time >= MIN_CHECKPOINT_INTERVAL_SECONDS
        if not devices.all_gather_scalar(is_required or is_due).any():
            return
        state = jax.tree.map(np.array, jax.device_get(self._state))  # The next step reuses memory.
        self._check_finite(all(np.isfinite(array).all() for array in jax.tree.leaves(state)))
        self.start_run()
        devices.run_on_writer(self.save)
        self._checkpoint_time = time.monotonic()
        self._pending_write = self._writer.submit(
            self._write_progress, list(self._rows), state, self._get_elapsed_seconds()
        )

    def _write_progress(self, rows: list[dict[str, Any]], state: State, seconds: float) -> None:
        """Writes the metrics and then the checkpoint. Resuming drops the rows ahead of it."""
        if devices.is_writer():
            if rows:
                self.directory.write_metrics(rows)
            checkpoints.save_state(self.directory.checkpoints, state, seconds)

    def _get_epoch(self, step: int) -> int:
        """Returns the epoch, counted from 1, that contains the last of `step` steps."""
        return -(-step // self._context.steps_per_epoch)

    def _format_epoch(self, step: int) -> str:
        return f"Epoch {self._get_epoch(step)}/{self._get_epoch(self._total_steps)}"

    def _get_elapsed_seconds(self) -> float:
        return round(time.monotonic() - self._start_time, 2)
