"""The entry point. Every Airflow process imports this, so it imports next to nothing itself."""

from typing import Any, ClassVar

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from rowline.airflow import _INSTALL, _running
from rowline.errors import RowlineError


def stamp(task_instance: Any) -> dict[str, str]:
    """The attempt's stamp, as in `{{ macros.rowline.stamp(ti) | tojson }}`."""
    from rowline._runs.stamp import new_stamp
    from rowline.airflow._provider import identity

    return new_stamp(*identity(task_instance))


class _Listener:
    """Airflow logs what a listener raises, but then skips the others, the provider's included."""

    @hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def on_task_instance_running(self, task_instance: Any) -> None:
        from rowline._runs.account import harmless

        with harmless():
            try:
                from rowline.airflow._attempt import Attempt
            except ImportError:
                raise RowlineError(_INSTALL) from None
            self.before_stopping()
            _running["attempt"] = attempt = Attempt(task_instance)
            attempt.begin()

    @hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def on_task_instance_success(self, task_instance: Any) -> None:
        _end(task_instance, "COMPLETE")

    @hookimpl(tryfirst=True, optionalhook=True)  # type: ignore[untyped-decorator]
    def on_task_instance_skipped(self, task_instance: Any) -> None:
        _end(task_instance, "COMPLETE")

    @hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
    def on_task_instance_failed(self, task_instance: Any, error: object) -> None:
        _end(task_instance, "FAIL", error)

    @hookimpl  # type: ignore[untyped-decorator]
    def before_stopping(self) -> None:
        if attempt := _running.pop("attempt", None):
            attempt.close()


def _end(task_instance: Any, kind: str, error: object = None) -> None:
    # The scheduler and the API server also hear of tasks that end.
    attempt = _running.get("attempt")
    if attempt and attempt.task_instance is task_instance:
        from rowline._runs.account import harmless

        with harmless():
            attempt.end(kind, error)


class RowlinePlugin(AirflowPlugin):  # type: ignore[misc]
    name = "rowline"
    macros: ClassVar[list[Any]] = [stamp]
    listeners: ClassVar[list[Any]] = [_Listener()]
