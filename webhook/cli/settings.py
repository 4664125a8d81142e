"""The servers' settings as flags, for `berth serve` and for commands that must judge as admission does."""

from dataclasses import replace
from typing import Annotated, Any

from typer import BadParameter, Option

from webhook.api.arguments import checked
from webhook.cluster.resolve import Settings
from webhook.install.settings import SCHEDULER_NAME, SHARED_NAMESPACES, Setting


def option(setting: Setting[Any]) -> Any:
    """For `Annotated`, on a parameter with no default. The command gets the parsed value."""

    def parse(text: str) -> Any:
        try:
            return setting.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    if setting.default:
        setting = replace(setting, help=f"{setting.help} Default: {setting.default}")
    return _option(setting, parser=parse, default_factory=lambda: setting.default, show_default=False)


def _option(setting: Setting[Any], **more: Any) -> Any:
    return Option(envvar=setting.variable, metavar=setting.metavar, help=setting.help, **more)


# These two stay text until `read_settings`.
SharedNamespaces = Annotated[str, _option(SHARED_NAMESPACES)]
SchedulerName = Annotated[str, _option(SCHEDULER_NAME)]
DEFAULT_SHARED = ",".join(Settings().shared_namespaces)


def read_settings(shared_namespaces: str, scheduler_name: str) -> Settings:
    return Settings(
        checked(SHARED_NAMESPACES.parse, shared_namespaces), checked(SCHEDULER_NAME.parse, scheduler_name)
    )
