"""The entry point. Every Airflow process imports this, so it imports next to nothing itself."""

import sys
from typing import Any, ClassVar

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin


def stamp(task_instance: Any) -> dict[str, str]:
    """The attempt's stamp, as in `{{ macros.rowline.stamp(ti) | tojson }}`."""
    from rowline._runs.stamp import new_stamp
    from rowline.airflow._provider import identity

    return new_stamp(*identity(task_instance))


class _Listener:
    """Airflow logs what a listener raises, but then skips the others, the provider's included."""

    @hookimpl(tryfirst=True)
    def on_task_instance_running(self, task_instance: Any) -> None:
        from rowline._runs.account import harmless

        with harmless():
            from rowline.airflow import _attempt

            self.before_stopping()
            _attempt.current = _attempt.Attempt(task_instance)
            _attempt.current.begin()

    @hookimpl(tryfirst=True)
    def on_task_instance_success(self, task_instance: Any) -> None:
        _end(task_instance, "COMPLETE")

    @hookimpl(tryfirst=True, optionalhook=True)
    def on_task_instance_skipped(self, task_instance: Any) -> None:
        _end(task_instance, "COMPLETE")

    @hookimpl(tryfirst=True)
    def on_task_instance_failed(self, task_instance: Any, error: object) -> None:
        _end(task_instance, "FAIL", error)

    @hookimpl
    def before_stopping(self) -> None:
        if attempt := _current():
            attempt.close()


def _current() -> Any:
    """None in the scheduler and the API server, which also hear of tasks that end."""
    return getattr(sys.modules.get("rowline.airflow._attempt"), "current", None)


def _end(task_instance: Any, kind: str, error: object = None) -> None:
    attempt = _current()
    if attempt and attempt.task_instance is task_instance:
        from rowline._runs.account import harmless

        with harmless():
            attempt.end(kind, error)


class RowlinePlugin(AirflowPlugin):  # type: ignore[misc]
    name = "rowline"
    macros: ClassVar[list[Any]] = [stamp]
    listeners: ClassVar[list[Any]] = [_Listener()]
